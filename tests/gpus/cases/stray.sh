# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
card 0 'Tesla T4'
card 1 'Tesla T4'
configure gpu:2 AutoDetect=nvml
daemon start g1
expect 'the node is ready' idle 'node %t'

# A display server, which takes no card out in all that follows.
echo $$ 100 0 >/run/cards/1/graphics
become user2 sh -c "$(compute 0 900 0)" &
expect 'a stray process is named' "GPU 0 is in use by process PID (sleep) of uid 6002, which belongs to no job" \
    'node %E | sed "s/ $(cut -d" " -f1 /run/cards/0/processes) / PID /"'
expect 'and its card is passed over' 1 'sees -G 1'
both=$(batch "$(compute 1 100 50)" -G 2)
settle
expect 'a job that needs it waits' PENDING "state $both"
kill "$(cut -d' ' -f1 /run/cards/0/processes)"
expect 'until the process is gone' RUNNING "state $both"
expect "a job's own process is no stray" '1 none' "echo \$(rota why $both | grep -c '25% busy now') \$(node %E)"
scancel "$both"

batch "$(compute 0 900 0)" >/dev/null
expect 'one of a job without the card is' 1 "node %E | grep -c 'a job that does not hold it'"
sed -i 's/^SlurmdParameters=.*/&,allow_gpu_strays/' /srv/etc/slurm.conf
scontrol reconfigure 2>/dev/null
expect 'a site can allow them' 0,1 'sees -G 2'
