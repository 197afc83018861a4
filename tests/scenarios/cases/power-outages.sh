# Nodes that are off or booting are not lost when a power program, or the controller, is away for a while.
printf '#!/bin/sh\n' >/srv/etc/switch
chmod +x /srv/etc/switch
scontrol reconfigure
scontrol power down 'c[1-2]'
daemon stop c1; daemon stop c2
expect "both are off" "2 idle~" "sinfo -h -o '%D %t'"

chmod -x /srv/etc/switch
expect "a program that cannot be run is named" 1 "scontrol reconfigure 2>&1 | grep -c 'ResumeProgram .* cannot be run'"
expect "and the nodes are still known to be off" "2 idle~" "sinfo -h -o '%D %t'"
chmod +x /srv/etc/switch
scontrol reconfigure

job=$(submit user1 -w c1 --no-requeue)
expect "a job waits for the boot" CONFIGURING "state $job"
daemon stop controller
daemon start c1
sleep 16
daemon start controller
expect "a node that came up while the controller was away gets its job" RUNNING "state $job"
