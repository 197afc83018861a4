# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
card 0 'Tesla T4'
configure gpu:t4:1 AutoDetect=nvml SlurmdTimeout=15
daemon start g1
jobs=$(submit user1),$(submit user1 -G 1)
expect 'two jobs run' 2 'count -t R'

touch /run/cards/hang
daemon kill g1
daemon start g1
expect 'the agent registers though its driver hangs' 'GPU 0 waits for its driver to answer' 'node %E'
expect 'and runs jobs' ran 'srun echo ran'
patience=40
expect 'the node drains' 'drng the GPU driver has not answered for 20 seconds' "node '%t %E'"
expect 'its jobs go on' 'RUNNING 0' "echo \$(state $jobs) \$(sacct -nXP -j $jobs -o Restarts | sort -u)"
rm /run/cards/hang
expect 'it returns when the driver does' 'mix none' "node '%t %E'"
