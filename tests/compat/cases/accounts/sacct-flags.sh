# sacct --flags picks jobs by how they were started.
sbatch -Q -W -o /dev/null --wrap true
accounted 1 COMPLETED
show sacct -nPX -o jobid -F startreceived
sacct -nPX -o jobid -F SchedSubmit,SchedMain,SchedBackfill
refused sacct -F sideways
