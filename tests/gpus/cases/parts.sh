# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
card 0 'Tesla T4'
card 1 'Tesla T4'
configure gpu:2,mps:400 AutoDetect=nvml
daemon start g1
expect 'MPS gives a percentage of one card' 'GPU-0 25' \
    'srun -Q --gres=mps:50 printenv CUDA_VISIBLE_DEVICES CUDA_MPS_ACTIVE_THREAD_PERCENTAGE | xargs'
first=$(submit user1 --gres=mps:150 -t 60)
second=$(submit user1 --gres=mps:150 -t 60)
expect 'that card is not given out whole' 1 'sees -G 1 -t 1'
expect 'and no second card is divided' 'RUNNING PENDING' "echo \$(state $first) \$(state $second)"
scancel "$first" "$second"
expect 'both have ended' 0 count

configure gpu:2,shard:8 AutoDetect=nvml
light=$(batch "$(compute 0 1024 10)" --gres=shard:2)
heavy=$(batch "$(compute 0 4096 70)" --gres=shard:1)
drawing=$(batch 'echo $$ 512 15 >>/run/cards/0/graphics; exec sleep 3600' --gres=shard:1)
used() { sstat -nP -j "$1" -o TRESUsageInTot | grep -o 'gres/[^,]*' | xargs; }
expect 'jobs that share a card each have their own use' 'gres/gpumem=1G gres/gpuutil=10' "used $light"
expect 'whatever the other does' 'gres/gpumem=4G gres/gpuutil=70' "used $heavy"
expect 'and graphics count too' 'gres/gpumem=512M gres/gpuutil=15' "used $drawing"
