# Grid Engine's s_rt is a job's cue to save its work before h_rt ends it. PBS tells OpenMP how many CPUs it has.
cat >soft.sh <<'END'
#!/bin/bash
#$ -cwd -l h_rt=60,s_rt=3 -o soft.out
trap 'echo saved; exit' USR1
sleep 50 & wait
END
printf '#!/bin/sh\n#PBS -l select=1:ncpus=3 -o threads.out\necho $OMP_NUM_THREADS $NCPUS\n' >threads.sh
qsub soft.sh >/dev/null
qsub threads.sh >/dev/null
patience=25
expect "the script hears of its soft limit" saved "cat soft.out"
expect "the threads are the CPUs" "3 3" "cat threads.out"
