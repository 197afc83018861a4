# An agent is too new for its controller. Both say so, and its job outlasts SlurmdTimeout.
. /srv/inputs/prelude.sh
job=$(sbatch --parsable -w c1 -o job.out --wrap 'sh loop.sh')
expect "the job runs" 1 "wc -l <starts"
FAR_AHEAD=1 restart new c1
expect "the agent says so" yes "grep -q 'controller .* is too old for this agent' /srv/log/c1.log && echo yes"
expect "the node's reason says so" 1 "sinfo -h -n c1 -o %E | grep -c 'agent .* is too new for the controller'"
sleep 8
expect "its job is not requeued" "RUNNING 0" "echo \$(state $job) \$(field $job Restarts)"
expect "new work goes elsewhere" c2 "srun printenv SLURMD_NODENAME"
restart old c1
touch go
expect "with a fitting agent the job ends well" "COMPLETED 1" "echo \$(state $job) \$(wc -l <starts)"
expect "and the node is back" idle "sinfo -h -n c1 -p main -o %T"
