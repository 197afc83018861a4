# The controller runs out of file descriptors. It must neither spin nor die, and must serve again once it has some.
controller=$(daemon pid controller)
ticks() { awk '{print $14 + $15}' "/proc/$controller/stat"; }
job=$(become user1 sbatch --parsable -o /dev/null --wrap 'until test -e go; do sleep 0.1; done')
await "$job" RUNNING
prlimit --pid "$controller" --nofile=40:
python3 -c '
import pathlib, socket, sys, time
links = [socket.socket(socket.AF_UNIX) for _ in range(60)]
for link in links:
    link.connect(sys.argv[1])
pathlib.Path("crowded").touch()
time.sleep(60)' "$(find /run -name controller.sock)" &
crowd=$!
await -- test -e crowded
expect "every descriptor is in use" 40 "ls /proc/$controller/fd | awk '\$1 < 40' | wc -l"
before=$(ticks)
touch go
sleep 2
expect "it waits without spinning" 1 "echo $(($(ticks) - before < 50))"
kill $crowd
expect "the job's end was recorded" COMPLETED "sacct -X -n -P -j $job -o state"
expect "jobs run again" yes "become user1 srun echo yes"
