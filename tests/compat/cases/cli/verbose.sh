# -v lists the options and tells of each stage, in lines that programs read ids from.
show sbatch -v -H -N1-2 -t 90 --mem=2G --nice -J name --open-mode=append --wrap true
SBATCH_DEBUG=2 sbatch -H --mem-per-cpu=100 --wrap true 2>&1 | grep -v debug
scancel -v -n name
srun -v -w c1 -n2 true 2>&1 | grep -E 'ready|jobid|launching'
srun -v -w c1 true 2>&1 | grep Completed
salloc -v -w c2 true 2>&1 | grep ready
squeue -v -u root -t pd | grep -E '^(iterate|states|users|verbose) '
sinfo -vv -p main 2>/dev/null | grep -E '^(iterate|nodes|partition|verbose) '
sprio -v -p main | grep -E '^(partition|users|verbose) '
sshare -v -a -A root >/dev/null
sacct -v -n -j 99 2>&1 | cut -d' ' -f1-11
scontrol -v show partition | grep last_update
