# A later release has a new field of a job and a new request. Either may be the controller, the agent or the command.
. /srv/inputs/prelude.sh
restart new c1
expect "an old controller, a new agent and a new command run a job" "hi hi" "via c1 new srun -N2 echo hi | xargs"
expect "and a script" ran "as new sbatch -Q -W -w c1 -o ran --wrap 'srun echo ran' && cat ran"
expect "a job that uses the new field is refused, and not run without it" 1 \
    "COLOUR=red as new sbatch --wrap true 2>&1 | paste -s | grep -c 'controller is too old.*field of Needs'"
expect "so is the new request" 1 "COUNT=1 as new scontrol ping | grep -c 'controller is too old.*CountColoured'"

restart new controller
plain=$(as old sbatch --parsable -H --wrap true)
red=$(COLOUR=red via c2 new sbatch --parsable -w c2 -o red.out --wrap 'sh loop.sh')
expect "a job with the field goes through an old agent, and runs on it" 1 "wc -l <starts"
expect "the new request goes through it too" 1 "COUNT=1 via c2 new scontrol ping"
expect "an old command shows both jobs" "$plain $red" "as old squeue -h -S i -o %i | xargs"
restart new controller c2
expect "the field is stored" 1 "COUNT=1 as new scontrol ping"
restart old c2
touch go
expect "the job ends well" "COMPLETED done" "echo \$(state $red) \$(cat red.out)"
expect "and is in an old command's history" COMPLETED "as old sacct -nXP -j $red -o state"
