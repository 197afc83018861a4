# scontrol repeats a line, keeps a mode for the lines after it, and tells of this host.
printf 'ping\n!!\n' | scontrol | grep -c 'is UP'
printf 'oneliner\nshow partition main\n' | scontrol | grep -c 'PartitionName=main.*TotalNodes'
scontrol show daemons
srun -w c2 scontrol show slurmd | grep -E '^(Active Steps|Hostname|Version) '
scontrol show hostnames 'a[0-1]b[2-3]c[4-5]' | paste -sd' '
