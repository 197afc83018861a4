# A dependency on a whole array is shown with a star, also where the array itself is not listed.
sbatch -Q -H -a 1-3 --wrap true
sbatch -Q -H --wrap true
for dependency in afterok:1 afterany:1_2 aftercorr:1 after:1+5 afternotok:1:2; do sbatch -Q -d "$dependency" --wrap true; done
show squeue -h -S i -j 3,4,5,6,7 -o '%i %E'
fields 3 Dependency
