# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
for index in 0 1 2 3 4; do card $index 'Tesla T4'; done
printf '#!/bin/sh\necho "$3: $2" >>/srv/work/mail\n' >/srv/bin/mailer
chmod +x /srv/bin/mailer
configure gpu:5 AutoDetect=nvml MailProg=/srv/bin/mailer 'PartitionName=Dev Nodes=g1' \
    SlurmctldParameters=http=127.0.0.1:8080 SchedulerParameters=gpu_idle_warn=0:03,gpu_idle_end=0:07,gpu_idle_end:dev=off
daemon stop controller
daemon start controller
daemon start g1
echo '?' >/run/cards/2/busy
busy=$(batch "srun sh -c '$(compute 0 2048 80)'" -G 2)
unread=$(batch 'sleep 3600' -G 1)
idle=$(batch 'sleep 3600' -G 1 -o idle.out)
spared=$(batch 'sleep 3600' -G 1 -p Dev -o spared.out)
get() { exec 3<>/dev/tcp/127.0.0.1/8080; printf 'GET /%s HTTP/1.0\r\n\r\n' "$1" >&3; cat <&3; }
metrics() { get metrics; }
gres() { grep -o 'gres/[^,]*' | xargs; }

expect 'sstat has the use' 'gres/gpumem=2G gres/gpuutil=80' "sstat -nP -j $busy.0 -o TRESUsageInMax | gres"
expect 'rota why too' 1 "rota why $busy | grep -c 'GPUs .* 40% busy now, 2G of 16G at the peak'"
expect 'and the metrics' 0.4 "metrics | awk '/^rota_job_gpu_utilization_ratio.*job_id=\"$busy\"/ { print \$2 }'"

expect 'an idle job is ended, with that as its reason' 'CANCELLED by 0|GpusIdle' "sacct -nXP -j $idle -o State,Reason"
expect 'its log has the warning and the end' 2 "grep -c -e 'it will be ended in 00:00:04' -e 'this job is ended, since' idle.out"
expect 'and so has its mail' 'GPUs idle|Ended for idle GPUs' "grep -oP '^user1: .*id=$idle Name=wrap \K[^,]*' mail | paste -sd'|'"
expect 'rota why says so' 1 "rota why $idle | grep -c 'its GPUs had all been idle for 0:0'"
expect 'a partition can be spared the end, and is warned once' "RUNNING 1" "echo \$(state $spared) \$(grep -c idle spared.out)"
expect 'the page has it first, and the use of the others' "job/$spared idle for 40%" \
    "get gpus | grep -oE 'job/$spared|idle for|>40%' | tr -d '>' | uniq | head -n 3 | xargs"
expect 'a failed reading is no idleness, nor is one idle GPU of two' 'RUNNING 0' \
    "echo \$(state $unread,$busy) \$(grep -c -e id=$unread -e id=$busy mail)"

daemon kill g1
daemon start g1
scancel "$busy" "$unread" "$spared"
expect 'sacct has the use, through a restart of the agent' 'gres/gpumem=2G gres/gpuutil=80' \
    "sacct -nP -j $busy.0 -o TRESUsageInTot | gres"
expect 'seff has it' 1 "seff $busy | grep -cE '^GPU Efficiency: (3[5-9]|40)\.[0-9]+% of 00:00:[0-9]+ (GPU-walltime|measured)'"
expect 'the energy is that of two cards of 300 W' 1 \
    "sacct -nXP -j $busy -o ConsumedEnergyRaw,ElapsedRaw | awk -F'|' '{ print (\$1 > 300 * \$2 && \$1 < 700 * \$2) }'"
expect 'rota usage has the hours used beside those held' 'Partition,Jobs,CPU-hours,GB-hours,GPU-hours,GPU-hours-used' \
    'rota usage --csv --by partition | head -n 1 | cut -d, -f1-6'
expect 'and sums them' 1 "rota usage --start now-1day --by month,partition --json | grep -A 9 '\"main\"' | grep -cE '\"gpu_use\": \"[23][0-9]%'"
