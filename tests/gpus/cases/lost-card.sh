# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
for index in 0 1 2; do card $index 'Tesla T4'; done
configure gpu:t4:3 AutoDetect=nvml
daemon start g1
victim=$(submit user1 -G 1 -o victim.out)
neighbour=$(submit user1 -G 1)
expect 'two jobs run' 2 'count -t R'

touch /run/cards/0/lost
cause='GPU 0 has fallen off the bus [PCI 0000:01:00]'
expect 'sinfo has the cause, and the node works on' "mix $cause" "node '%t %E'"
expect 'sinfo -R lists it' 1 'sinfo -h -R | grep -c g1'
expect "so does the job's log, once" "slurmstepd: error: on g1, $cause" 'cat victim.out'
expect 'and rota why' "On g1, $cause." "rota why $victim | tail -n 1"
expect 'a card behind it goes by its UUID' GPU-2 'sees -G 1'
scancel "$victim"
wide=$(submit user1 -G 3)
expect 'a job that needs it waits, and is told why' 2 "rota why $wide | grep -cF -e 'GPUs of g1 that are out of service' -e '; $cause'"
expect 'and keeps nobody waiting' GPU-2 'sees -G 1'

daemon kill g1
daemon start g1
daemon kill controller
daemon start controller
expect 'restarts change nothing' "$cause RUNNING" "echo \$(node %E) \$(state $neighbour)"
scancel "$neighbour"
expect 'an exclusive job gets the cards that are left' GPU-1,GPU-2 'sees --exclusive'
rm /run/cards/0/lost
expect 'the card is given out once it is back' RUNNING "state $wide"
