# Makes the lab's host look like one with NVIDIA's driver, and gives it one node, g1. The cases begin with this.
# shellcheck disable=SC2034
patience=20

for node in c1 c2 g1 g2; do daemon stop $node; done
echo g1 >/srv/etc/nodes
mkdir /run/dev /run/cards
mount -t tmpfs -o mode=755 tmpfs /run/dev
cp -a /dev/{null,zero,urandom,fd,stdin,stdout,stderr} /run/dev
mount --bind /run/dev /dev
mount -t tmpfs -o mode=755 tmpfs /proc/driver
mkdir -p /dev/nvidia-caps /proc/driver/nvidia{-caps,/gpus}
export LD_LIBRARY_PATH=/srv/inputs
cp /srv/etc/slurm.conf /srv/etc/base.conf

# listed BUS MINOR MODEL EXCLUDED   a card that the kernel's driver knows
listed() {
    local directory=/proc/driver/nvidia/gpus/0000:0$1:00.0
    mkdir -p "$directory"
    printf 'Model: \t\t %s\nDevice Minor: \t %s\nGPU Excluded:\t %s\n' "$3" "$2" "$4" >"$directory/information"
    touch "/dev/nvidia$2"
}

# card INDEX MODEL [MINOR]   one that NVML knows too
card() {
    mkdir -m 777 "/run/cards/$1"
    echo "${3:-$1}" >"/run/cards/$1/minor"
    install -m 666 /dev/null "/run/cards/$1/processes"
    install -m 666 /dev/null "/run/cards/$1/graphics"
    echo "$2" >"/run/cards/$1/model"
    listed $(($1 + 1)) "${3:-$1}" "$2" No
}

# instance CARD NUMBER PROFILE
instance() {
    local minor=$((3 + 135 * $1 + 9 * ($2 + 1)))
    mkdir -p "/run/cards/$1/mig/$2"
    install -m 666 /dev/null "/run/cards/$1/mig/$2/processes"
    printf 'gpu%s/gi%s/%s %s\n' "$1" $(($2 + 1)) access $minor "$1" $(($2 + 1)) ci0/access $((minor + 1)) \
        >>/proc/driver/nvidia-caps/mig-minors
    touch /dev/nvidia-caps/nvidia-cap{$minor,$((minor + 1))}
    echo "$3" >"/run/cards/$1/mig/$2/profile"
}

# configure GRES GRES_CONF [LINE]...   what g1's line and gres.conf say, and more of slurm.conf
configure() {
    printf '%s\n' "$2" >/srv/etc/gres.conf
    {
        grep -v -e '^NodeName' -e '^PartitionName' -e '^GresTypes' -e '^SchedulerParameters' -e '^MailProg' /srv/etc/base.conf
        echo "NodeName=g1 NodeHostname=lab NodeAddr=127.0.0.1 Port=17003 CPUs=16 RealMemory=64000 ${1:+Gres=$1}"
        printf '%s\n' 'PartitionName=main Nodes=g1 Default=YES' GresTypes=gpu,shard,mps "${@:3}"
        [[ $* == *JobAcctGatherFrequency* ]] || echo JobAcctGatherFrequency=1
    } >/srv/etc/slurm.conf
    scontrol reconfigure 2>/dev/null
}

node() { sinfo -h -N -n g1 -o "$1" | sort -u; }
sees() { timeout 20 srun --quiet "$@" printenv CUDA_VISIBLE_DEVICES; }
# batch SCRIPT OPTION...   queue it as user1, and print its id
batch() { become user1 sbatch --parsable "${@:2}" --wrap "$1"; }
# compute CARD MEGABYTES PERCENT   the words of a script whose process works on a card until it is ended
compute() { echo "echo \$\$ $2 $3 >>/run/cards/$1/processes; exec sleep 3600"; }
