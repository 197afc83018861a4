# One user's PrologSlurmctld and EpilogSlurmctld hang by the hundred. Another's still run.
cat >/srv/hook <<'HOOK'
#!/bin/sh
[ "$SLURM_JOB_NAME" = hang ] && exec sleep 600
touch "/srv/$SLURM_SCRIPT_CONTEXT"
HOOK
chmod +x /srv/hook
printf 'PrologSlurmctld=/srv/hook\nEpilogSlurmctld=/srv/hook\n' >>"$SLURM_CONF"
echo 'PartitionName=crowd Nodes=g[1-2] OverSubscribe=FORCE:8' >>"$SLURM_CONF"
scontrol reconfigure 2>/dev/null
patience=30
scancel "$(submit user1 -p crowd -J hang -a 1-100 && await 100 CONFIGURING)"
await empty
submit user1 -p crowd -J hang -a 1-200 >/dev/null
expect "200 wait for their prologs" 200 "count -t configuring"
become user2 sbatch -Q -o /dev/null --wrap true
expect "another's hooks run" "epilog_slurmctld prolog_slurmctld" "cd /srv; echo *_slurmctld"
