# An agent adds its own machine where MaxNodeCount leaves room, and programs that are missing stop nothing.
join() { rota agent -Z --name "$1" --conf "CPUs=2 RealMemory=500 Features=new Port=$2" 2>"/srv/log/$1.log" & }
join early 17101
expect "without room it is refused, and told why" 1 "grep -c 'raise MaxNodeCount' /srv/log/early.log"
kill $!
printf '%s\n' "MaxNodeCount=$(($(wc -l </srv/etc/nodes) + 1))" 'NodeSet=new Feature=new' 'PartitionName=new Nodes=new' \
    SuspendProgram=/none ResumeProgram=/none SuspendTime=0 JobSubmitPlugins=lua JobCompType=jobcomp/script JobCompLoc=/none \
    SrunProlog=/none UsePAM=1 PrologFlags=Contain >>"$SLURM_CONF"
expect "what is missing is named" 3 "scontrol reconfigure 2>&1 | grep -c 'cannot be run\|there is no'"
join late 17102
agent=$!
expect "the node joins its partition" "late 2 idle" "sinfo -h -p new -o '%N %c %T'"
expect "and runs a job" late "become user1 srun -Q -p new printenv SLURMD_NODENAME 2>/dev/null"
expect "which has an extern step" "1 1.extern 1.0" "sacct -n -P -j 1 -o jobid | xargs"
expect "no node has been switched off" idle "sinfo -h -o %T | sort -u"
scontrol delete NodeName=late
settle
expect "a node that is deleted stays away" "" "sinfo -h -N -p new -o %N"
kill $agent
