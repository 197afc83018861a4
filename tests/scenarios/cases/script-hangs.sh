# One user's jobs make job_submit.lua hang. Others submit, jobs start and queries are answered meanwhile.
cat >/srv/etc/job_submit.lua <<'LUA'
function slurm_job_submit(job_desc, part_list, submit_uid)
    if job_desc.name == "spin" then io.open("/srv/work/spinning", "w"):close(); while true do end end
    if job_desc.name == "block" then os.execute("touch /srv/work/blocked; exec sleep 612") end
    if job_desc.name == "ask" then
        job_desc.comment = io.popen("squeue -h -j 1 -o %j; sacctmgr -n -P show account format=account"):read("a"):gsub("\n", ",")
        job_desc.admin_comment = "vetted"
    end
    return slurm.SUCCESS
end
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    if job_desc.priority == slurm.INFINITE and modify_uid ~= 0 then return slurm.ESLURM_ACCESS_DENIED end
    return slurm.SUCCESS
end
LUA
echo JobSubmitPlugins=lua >>"$SLURM_CONF"
scontrol reconfigure
held=$(submit user2 -H -J first)
for name in spin block; do become user1 sbatch -J $name --wrap true 2>"$name.said" & done
expect "both calls hang" "blocked spinning" "echo blocked* spinning*"
asked=$(submit user2 -J ask)
scontrol release "$held"
expect "another's jobs start" "RUNNING" "state $held,$asked"
expect "all of that came before the two were given up" "" "cat spin.said block.said"
expect "a script may ask the controller" "first,root, vetted" "echo \$(field $asked Comment) \$(field $asked AdminComment)"
patience=30
expect "the two are refused" 2 "cat ./*.said | grep -c 'ran for more than 10 seconds'"
expect "what the script had started is gone" 0 "pgrep -cxf 'sleep 612'"
expect "neither is queued" 2 "count"
expect "a release is the script's to refuse" 1 "become user2 scontrol release \$(submit user2 -H) 2>&1 | grep -c denied"

echo 'if then' >>/srv/etc/job_submit.lua
daemon stop controller; daemon start controller
expect "the last good script outlives a restart" vetted "field \$(submit user2 -J ask) AdminComment"
expect "the journal and the doctor give the line" "1 1" \
    "echo \$(grep -c 'job_submit.lua:14:.*last good' /srv/log/controller.log) \$(rota doctor | grep -c 'error: job_submit.lua:14:')"
