# shellcheck source=tests/gpus/machine.sh
. /srv/inputs/machine.sh
card 0 'NVIDIA A100-SXM4-40GB'
card 1 'NVIDIA A100-SXM4-40GB'
instance 0 0 3g.20gb
instance 0 1 1g.5gb
instance 0 2 1g.5gb
configure '' AutoDetect=nvml
daemon start g1
a100=gpu:nvidia_a100-sxm4-40gb
expect 'instances are typed by profile' "${a100}_3g.20gb:1,${a100}_1g.5gb:2,$a100:1" "node %G | sed 's/(S[^)]*)//g'"

configure gpu:a100:1,gpu:a100_1g.5gb:2,gpu:3g.20gb:1 AutoDetect=nvml
expect 'they go by their UUIDs' 'MIG-0-1,MIG-0-2 MIG-0-0' 'echo $(sees -G a100_1g.5gb:2) $(sees -G 3g.20gb:1)'
expect 'and so does a whole card beside them' GPU-1 'sees -G a100:1'
job=$(batch "$(compute 0/mig/0 700 0)" -G 3g.20gb:1)
expect 'an instance has memory, and no utilisation' gres/gpumem=700M "sstat -nP -j $job -o TRESUsageInTot | grep -o 'gres[^,]*'"
scancel "$job"

mv /dev/nvidia-caps/nvidia-cap13 /dev/away
expect 'the capability files are its own' 'gpu 3 is missing: there is no /dev/nvidia-caps/nvidia-cap13' 'node %E'
mv /dev/away /dev/nvidia-caps/nvidia-cap13

configure gpu:2 'Name=gpu File=/dev/nvidia1
Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap21,/dev/nvidia-caps/nvidia-cap22'
expect 'an instance that gres.conf lists is named too' GPU-1,MIG-0-1 'sees -G 2'
configure gpu:2 'Name=gpu File=/dev/nvidia[0-1]'
expect 'a divided card is not offered whole' 'GPU 0 is divided by MIG, and gres.conf offers it whole' 'node %E'
