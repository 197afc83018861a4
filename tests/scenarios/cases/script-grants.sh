# job_submit.lua may give a user more than they may ask for, but capping their request does not make it allowed.
cat >/srv/etc/job_submit.lua <<'LUA'
local function cap(job) if job.priority > 1000 and job.priority < slurm.NO_VAL then job.priority = 1000 end end
function slurm_job_submit(job, partitions)
    cap(job)
    if job.name == "favoured" then job.priority = 77 end
    if job.name == "odd" then return slurm.ESLURM_NOT_KNOWN_HERE end
    job.comment = partitions.closed and "listed" or "unlisted"
    return slurm.SUCCESS
end
function slurm_job_modify(job) cap(job); return slurm.SUCCESS end
LUA
printf 'JobSubmitPlugins=lua\nPartitionName=closed Nodes=ALL RootOnly=YES\n' >>"$SLURM_CONF"
scontrol reconfigure
later=(--begin now+1hour)
expect "what the script sets holds" 77 "field $(submit user1 "${later[@]}" -J favoured) Priority"
expect "a capped priority is refused" 1 "submit user1 --priority 5000 2>&1 | grep -c 'only an operator'"
job=$(submit user1 "${later[@]}")
scontrol hold "$job"
become user1 scontrol update job "$job" Priority=5000 2>/dev/null
expect "and lifts no administrator's hold" "0 JobHeldAdmin" "squeue -h -j $job -o '%Q %r'"
expect "part_list has what the user may use" "unlisted listed" "echo $(field "$job" Comment) $(field "$(submit root -H)" Comment)"
expect "an unknown code refuses the job" 1 "submit user1 -J odd 2>&1 | grep -c 'submission failed'"

printf '#!/bin/sh\nexit 1\n' >/srv/etc/refuse
chmod +x /srv/etc/refuse
echo SrunProlog=/srv/etc/refuse >>"$SLURM_CONF"
scontrol reconfigure
expect "a SrunProlog that fails stops the step" "" "srun echo ran 2>/dev/null"
expect "and none stands in its place" ran "srun --prolog=none echo ran"
