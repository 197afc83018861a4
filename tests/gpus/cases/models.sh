# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
card 0 'NVIDIA L40S' 1
card 1 'NVIDIA L4' 0
listed 0 5 'NVIDIA T400' Yes
configure gpu:l4:1,gpu:l40s:1 AutoDetect=nvml
daemon start g1
expect 'the node is ready' idle 'node %t'
expect 'each type has its own card, and the excluded one does not count' '1 0' 'echo $(sees -G l4:1) $(sees -G l40s:1)'

configure gpu:a100:2 AutoDetect=nvml
expect 'a type that names another model drains' 'drain Gres says gpu:a100, and gpu 0 is a nvidia_l40s' "node '%t %E'"

configure gpu:big:2 AutoDetect=nvml
expect 'a label of the site works' 0,1 'sees -G big:2'
expect 'and is remarked on' 1 "rota doctor | grep -c 'big names no model, and is taken as a label for nvidia_l40s'"

configure gpu:2 'Name=gpu File=/dev/nvidia[0-1]'
expect 'a file means its card, whose place on the bus is its number' 1 'sees -G 1'

configure gpu:l4:1,gpu:l40s:1 ''
expect 'types without files get their own cards too' '1 0' 'echo $(sees -G l4:1) $(sees -G l40s:1)'
