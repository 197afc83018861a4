# A NodeSet stands for its nodes when they are updated, but not in a job's request.
show scontrol update NodeName=pair,c3 State=DRAIN Reason=disk
show sinfo -h -N -t drain -o '%N %E'
show scontrol update NodeName=pair State=RESUME
show sinfo -h -N -t drain -o '%N %E'
refused sbatch -w pair --wrap true
refused sbatch -x pair --wrap true
