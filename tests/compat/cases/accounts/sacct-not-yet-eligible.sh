# A job that is named is shown from its submission on, whether or not it is eligible.
sbatch -Q -o /dev/null --begin=now+1hour --wrap true
sbatch -Q -o /dev/null --hold --wrap true
sbatch -Q -W -o /dev/null --wrap true
accounted 1 PENDING
accounted 2 PENDING
accounted 3 COMPLETED
show sacct -nPX -o jobid,state -S 2020-01-01
show sacct -nPX -o jobid,state -S 2020-01-01 -j 1,2,3
show sacct -nPX -o jobid,state -S 2020-01-01 -E 2020-01-02 -j 1,2,3
show sacct -nPX -o jobid,state -S now+1minute -E now+2minutes -j 1,2,3
