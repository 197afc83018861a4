# A release is upgraded under a running srun, the commands of either work throughout, and there is a way back.
. /srv/inputs/prelude.sh
as old srun -N2 -J through sh loop.sh >through.out 2>&1 &
srun=$!
inside=$(sbatch --parsable -N2 -o inside.out --wrap 'sh loop.sh; srun echo step')
held=$(WORD=kept sbatch --parsable -H -o held.out --wrap 'echo $WORD')
expect "three tasks run" 3 "wc -l <starts"

try_commands() {
    for command in old new; do
        expect "$1: the $command squeue" "$held" "as $command squeue -h -t pending -o %i"
        expect "$1: through an agent" "$held" "via c1 $command squeue -h -t pending -o %i"
        expect "$1: the $command srun" "hi hi" "as $command srun -N2 echo hi | xargs"
        expect "$1: through an agent" "hi hi" "via c1 $command srun -N2 echo hi | xargs"
        expect "$1: the $command sbatch" ran "as $command sbatch -Q -W -o ran --wrap 'echo ran' && cat ran"
    done
}
try_commands "all old"
restart new controller
try_commands "new controller"
restart new c1
try_commands "one new agent"
restart new c2 g1 g2
try_commands "all new"

touch go
wait $srun
expect "the old srun ends well" "0 done done" "echo $? \$(cat through.out)"
expect "a new srun starts a step under old shepherds" "done step step" "xargs <inside.out"
expect "nothing started twice" "3 COMPLETED" "echo \$(wc -l <starts) \$(state $inside)"

expect "all that the new release started has ended" "$held" "squeue -h -o %i"
for name in controller c1 c2 g1 g2; do daemon stop $name; done
use old
rota restore /srv/state/rota.redb.format-1
for name in controller c1 c2 g1 g2; do daemon start $name; done
scontrol release "$held"
expect "the release runs from the file that was kept" kept "cat held.out"
