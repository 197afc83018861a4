# The directory forgets everyone, and the daemons restart meanwhile. A waiting job, and a new one, are still user1's.
echo 'lab:x:7000:user1' >>/srv/etc/group
waiting=$(become user1 sbatch --parsable -H -o waiting.out --wrap 'echo $SLURM_JOB_USER $(id -G)')
expect "the controller has kept the answer" yes "grep -q user1 /srv/state/users && echo yes"
for file in passwd group; do
    grep -v user1 "/srv/etc/$file" >/run/less
    cat /run/less >"/srv/etc/$file"
done
for name in controller c1 c2; do daemon stop $name; daemon start $name; done
scontrol release "$waiting"
expect "the job has its name and groups" "user1 6001 7000" "cat waiting.out"
new=$(setpriv --reuid 6001 --regid 6001 --clear-groups sbatch --parsable -H --wrap true)
expect "a new job has the same owner" "user1 user1" "squeue -h -j $new -o '%u %g'"
expect "no node is drained" "" "sinfo -h -R"
