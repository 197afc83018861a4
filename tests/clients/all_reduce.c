/* Sums the ranks. With an argument, the last rank aborts instead, while the others wait for it. */
#include <mpi.h>
#include <stdio.h>

int main(int count, char **arguments) {
    int rank, size, sum, neighbours;
    MPI_Comm node;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (count > 1 && rank == size - 1) {
        MPI_Abort(MPI_COMM_WORLD, 7);
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    printf("rank %d: sum %d, %d on its node\n", rank, sum, neighbours);
    return MPI_Finalize();
}
