# With all of PrivateData, no command tells one user of another's job or reservation.
echo PrivateData=accounts,jobs,reservations,usage,users >>"$SLURM_CONF"
scontrol reconfigure 2>/dev/null
scontrol create reservation=secret-later start=now+10minutes duration=600 nodes=c1 users=user2 >/dev/null
scontrol create reservation=secret-now start=now duration=600 nodes=c2 users=user2 >/dev/null
await "$(submit user2 -J secret-job -p gpu -N2 --exclusive)" RUNNING
jobs="$(submit user1 -w c1) $(submit user1 -w c2) $(submit user1 -t 5 -w c2) $(submit user1 -p gpu)"
everything() {
    for job in $jobs; do rota why "$job"; rota why --json "$job"; done
    for what in job node partition reservation; do scontrol show $what; scontrol --json show $what; done
    squeue --json; squeue --start; sinfo --json; sinfo -T; sprio; sacct -a --json; rota plan; rota plan --json
    sbatch --test-only -w c1 --wrap true; sbatch --test-only -w c2 --wrap true
}
expect "root is told" "secret-job secret-later secret-now" "everything 2>&1 | grep -o 'secret-[a-z]*' | sort -u | xargs"
told=$(become user1 bash -c "$(declare -f everything); jobs='$jobs'; everything" 2>&1)
expect "user1 is told why" 1 "grep -c -m1 'run into a reservation' <<<\"\$told\""
expect "and no names" "" "grep -o 'secret-[a-z]*' <<<\"\$told\""

sed -i 's/^PrivateData=/&nodes,partitions,/' "$SLURM_CONF"
echo 'PartitionName=secret-part Nodes=g1' >>"$SLURM_CONF"
scontrol reconfigure 2>/dev/null
expect "a refusal lists partitions to root" 1 "sbatch -p none --wrap true 2>&1 | grep -c secret-part"
expect "and not to user1" 0 "become user1 sbatch -p none --wrap true 2>&1 | grep -c secret-part"
