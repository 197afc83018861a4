#!/bin/bash
# An all-reduce over two nodes, and an abort, by each way of launching MPI.
set -euxo pipefail

mpicc.mpich -o mpich "$(dirname "$0")/all_reduce.c"
mpicc.openmpi -o openmpi "$(dirname "$0")/all_reduce.c"
# The two nodes are one host, so the ranks talk over loopback.
export UCX_TLS=self,sm OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,tcp OMPI_MCA_pml=ob1
export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1

in_job() { sbatch --quiet --wait -N2 --ntasks-per-node=2 -o out -e errors --wrap "$1" || { cat errors >&2; return 1; }; }

for launch in 'srun --mpi=pmi2 ./mpich' 'srun --mpi=pmix ./openmpi' \
    'mpirun.mpich -localhost 127.0.0.1 ./mpich' 'mpirun.openmpi --bind-to none ./openmpi'; do
    in_job "$launch"
    diff <(sort out) <(printf 'rank %d: sum 6, 2 on its node\n' 0 1 2 3)
    if in_job "$launch abort"; then exit 1; fi
done

# Without a first exchange of all addresses, each rank asks for those that it needs.
in_job 'OMPI_MCA_pmix_base_async_modex=1 OMPI_MCA_pmix_base_collect_data=0 srun --mpi=pmix ./openmpi'
diff <(sort out) <(printf 'rank %d: sum 6, 2 on its node\n' 0 1 2 3)
for launch in 'pmi2 ./mpich' 'pmix ./openmpi'; do
    read -r kind program <<<"$launch"
    diff <(srun -Q --mpi="$kind" -n2 "$program" : -n2 "$program" | sort) <(printf 'rank %d: sum 6, 2 on its node\n' 0 1 2 3)
done
# A rank that dies ends the step, be it alone on its node or not.
for tasks in 2 4; do
    status=0
    # shellcheck disable=SC2016
    timeout 60 srun -Q --mpi=pmix -N2 -n$tasks sh -c '[ "$SLURM_PROCID" = 1 ] || exec ./openmpi' || status=$?
    ((status == 137))
done
