# The last task to wait has no brackets once the others have started, but an array of one has.
sbatch -a 1-2%1 --wrap 'sleep 600'
await -- sh -c 'squeue -h -t R | grep -q .'
show squeue -h -t PD -j 1 -o '%i %K'
sbatch -H -a 3 --wrap true
show squeue -h -t PD -j 3 -o '%i %K'
