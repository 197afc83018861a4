# A measurement, which is run only by name: what reading eight cards under eight jobs costs the node.
# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
for index in {0..7}; do card "$index" 'Tesla T4'; done
configure gpu:8 AutoDetect=nvml JobAcctGatherFrequency=30
daemon start g1
for index in {0..7}; do batch "$(compute "$index" 1024 90)" -G 1 >/dev/null; done
expect 'eight jobs run' 8 'count -t R'
nanoseconds() { for pid in $(daemon pid g1) $(pgrep 'rota-(gpus|shepherd)'); do cat "/proc/$pid"/task/*/schedstat; done | awk '{ sum += $1 } END { print sum }'; }
sleep 20
before=$(nanoseconds)
sleep 60
millionths=$((($(nanoseconds) - before) / 60000))
echo "the agent, its reader and the shepherds take $millionths millionths of a core"
expect 'that is under 0.1%' 1 "echo $((millionths < 1000))"
