# Who changed a job, a node or an account can be told afterwards, to those who may know.
told() { "$@" | cut -d' ' -f3- | tr -s ' '; }
job=$(submit user1 -H -t 10)
become user1 scontrol update JobId="$job" TimeLimit=5 Comment=$'two\nlines'
scontrol release "$job"
await "$job" RUNNING
become user1 scancel "$job"
scontrol update NodeName=c1 State=DRAIN Reason=fan
scontrol update PartitionName=main MaxTime=90
admin add account physics
admin modify account physics set MaxJobs=3
daemon kill controller; daemon start controller

expect "a job's story" "submit update release job cancel job" "told rota history $job | cut -d' ' -f2 | xargs"
expect "with the old value and the new" 1 "rota history job $job | grep -c 'user1@lab .*TimeLimit: 00:10:00 -> 00:05:00'"
expect "a node's" "root@lab node c1: State: UP -> DRAIN; Reason=fan" "told rota history node c1"
expect "an account's" "root@lab update association physics: MaxJobs=3" "told rota history account physics | tail -n 1"
expect "a user's" 3 "rota history user user1 | wc -l"
expect "a partition's" 1 "rota history | grep -c 'update partition main: MaxTime: .* -> 01:30:00'"
expect "the journal has a line for each" 1 "grep -c 'user1@lab: update job $job .*two.nlines' /srv/log/controller.log"

echo PrivateData=jobs,events >>"$SLURM_CONF"
expect "a reconfigure has nothing harmless to say" "" "scontrol reconfigure"
expect "it is in the trail too" 1 "rota history | grep -c 'reconfigure.*PrivateData: none -> jobs,events'"
expect "PrivateData holds" "0 3" "echo \$(become user2 rota history | grep -c 'job \|node ') \$(become user1 rota history | grep -c 'job ')"

scontrol setdebug debug
expect "the level of the log can be raised" yes "become user3 sinfo >/dev/null; grep -q 'user3@lab asks for ListNodes' /srv/log/controller.log && echo yes"
