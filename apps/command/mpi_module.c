/* The command's only use of MPI. job.cpp loads it. */

#include "halograd/mpi.h"

/* Null if MPI does not start. */
const halograd_ranks* halograd_join_job(void) {
  static halograd_mpi mpi;
  int provided = 0;
  if (MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS) return NULL;
  return halograd_mpi_ranks(&mpi, MPI_COMM_WORLD);
}

/* Replaces each value with its sum over the ranks on this machine, and returns the number of those ranks. */
int halograd_sum_on_machine(int* values, int count) {
  int neighbours = 1;
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_size(machine, &neighbours);
  MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, machine);
  MPI_Comm_free(&machine);
  return neighbours;
}

void halograd_leave_job(void) { MPI_Finalize(); }
