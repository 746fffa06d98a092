/* Data-parallel training over MPI. Only an app that includes this needs MPI's headers and library. */
#ifndef HALOGRAD_MPI_H
#define HALOGRAD_MPI_H

#include <mpi.h>

#include "halograd/runtime.h"

/* How many sums may be under way at once. */
enum { HALOGRAD_MPI_SUMS = 64 };

/* The state of one instance's communication. Only halograd uses its fields. */
typedef struct halograd_mpi {
  halograd_ranks ranks;
  MPI_Comm communicator;
  MPI_Request sums[HALOGRAD_MPI_SUMS];
  int sum_count;
} halograd_mpi;

/* Internal: halograd_ranks::advance_sums. */
static inline int halograd_mpi_advance_sums(void* context, int wait) {
  halograd_mpi* const mpi = (halograd_mpi*)context;
  int done = 1;
  const int error = wait ? MPI_Waitall(mpi->sum_count, mpi->sums, MPI_STATUSES_IGNORE)
                         : MPI_Testall(mpi->sum_count, mpi->sums, &done, MPI_STATUSES_IGNORE);
  if (done) mpi->sum_count = 0;
  return error;
}

/* Internal: halograd_ranks::start_sum. */
static inline int halograd_mpi_start_sum(void* context, float* values, int count) {
  halograd_mpi* const mpi = (halograd_mpi*)context;
  const int error = mpi->sum_count == HALOGRAD_MPI_SUMS ? halograd_mpi_advance_sums(context, 1) : MPI_SUCCESS;
  if (error != MPI_SUCCESS) return error;
  return MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, mpi->communicator,
                        &mpi->sums[mpi->sum_count++]);
}

/* Internal: halograd_ranks::gather. */
static inline int halograd_mpi_gather(void* context, const void* own, void* all, const int* sizes, const int* offsets) {
  const halograd_mpi* const mpi = (const halograd_mpi*)context;
  return MPI_Allgatherv(own, sizes[mpi->ranks.rank], MPI_BYTE, all, sizes, offsets, MPI_BYTE, mpi->communicator);
}

/* Fills in `mpi`, and returns what halograd_options::ranks takes. `mpi` must not move, and must outlive the instance.
 * MPI is called only from the thread that calls the instance. */
static inline const halograd_ranks* halograd_mpi_ranks(halograd_mpi* mpi, MPI_Comm communicator) {
  MPI_Comm_rank(communicator, &mpi->ranks.rank);
  MPI_Comm_size(communicator, &mpi->ranks.count);
  mpi->ranks.context = mpi;
  mpi->ranks.start_sum = halograd_mpi_start_sum;
  mpi->ranks.advance_sums = halograd_mpi_advance_sums;
  mpi->ranks.gather = halograd_mpi_gather;
  mpi->communicator = communicator;
  mpi->sum_count = 0;
  return &mpi->ranks;
}

#endif
