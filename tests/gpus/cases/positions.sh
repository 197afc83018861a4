# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
for index in 0 1 2; do card $index 'NVIDIA A100-SXM4-40GB'; done
touch /run/cards/0/lost
configure gpu:3 ''
daemon start g1
holder=$(batch 'printenv CUDA_VISIBLE_DEVICES; exec sleep 3600' -G 1 -o holder.out)
expect 'a card that is silent from the start is passed over' GPU-1 'cat holder.out'
in_holder() { become user1 timeout 20 srun --jobid "$holder" --overlap printenv CUDA_VISIBLE_DEVICES; }

rm /run/cards/0/lost
expect 'when it answers, the held card is not given out again' '2,0 1' 'echo $(sees -G 2) $(in_holder)'
daemon kill g1
daemon start g1
expect 'nor after a restart of the agent' '2,0 1' 'echo $(sees -G 2) $(in_holder)'

configure gpu:3 AutoDetect=nvml
expect 'detection keeps the positions too' '2,0 1' 'echo $(sees -G 2) $(in_holder)'

configure gpu:3 'Name=gpu File=/dev/nvidia[0-2]'
expect 'a held card that files move is withheld' 'GPU 1 is held by a job that got it as GPU 0' 'node %E'
configure gpu:3 ''
mkdir /run/cards/2/mig
expect 'a card that MIG takes away leaves a gap' 1 "node %E | grep -c '^GPU [12] is not among those that the driver reports$'"
expect 'and the held card stays where it is' GPU-1 in_holder
