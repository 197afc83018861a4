# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
card 0 'Tesla T4'
card 1 'Tesla T4'
configure gpu:2 AutoDetect=nvml JobAcctGatherFrequency=30
daemon start g1
expect 'the node is ready' idle 'node %t'

await "$(batch 'echo 31 >/run/cards/0/xid' -G 1)" COMPLETED
expect "a program's own fault takes no card out" 'none 0' 'echo $(node %E) $(sees -G 1)'

# Between two of the usual readings, so only the one at the job's end can find it.
crashed=$(batch 'echo 48 >/run/cards/0/xid; exit 1' -G 1 -o crashed.out)
next=$(batch 'printenv CUDA_VISIBLE_DEVICES' -G 1 -o next.out -d "afterany:$crashed")
await "$next" COMPLETED
cause='GPU 0 has reported Xid 48: a double-bit memory error [PCI 0000:01:00]'
expect 'a job that dies of a fatal Xid has it in its log' "slurmstepd: error: on g1, $cause" 'cat crashed.out'
expect 'and in its record' "on g1, $cause" "sacct -nXP -j $crashed -o SystemComment"
expect 'the next job gets the other card' 1 'cat next.out'

daemon stop g1
expect 'a RESUME that the agent cannot hear is refused' 1 \
    "scontrol update NodeName=g1 State=RESUME 2>&1 | grep -c 'the agent of g1 is not connected'"
echo 3 >/run/cards/1/ecc
daemon start g1
expect 'an Xid outlasts the agent, and memory errors count too' 'GresDrain=gpu:2(IDX:0-1)' \
    "scontrol -d show node g1 | grep -o 'GresDrain=[^ ]*'"
expect 'jobs without GPUs still run' ran 'srun echo ran'
scontrol update NodeName=g1 State=DRAIN Reason=patch
scontrol update NodeName=g1 State=RESUME
scontrol update NodeName=g1 State=DRAIN Reason=patch ResumeAfter=1
expect 'a drain ends by its timer' 0 'node %E | grep -c patch'
settle
expect 'the end of a drain puts no card back' 'GresDrain=gpu:2(IDX:0-1)' "scontrol -d show node g1 | grep -o 'GresDrain=[^ ]*'"
scontrol update NodeName=g1 State=RESUME
expect 'an administrator puts both back' '0,1 none' 'echo $(sees -G 2) $(node %E)'
