/* usage: replay WEIGHTS STEPS [FIRST]
 *
 * Trains any library that was compiled with --name app, on the batches from FIRST up to STEPS. Each input is a raw file
 * of its name. It prints the target and the losses, and writes the checkpoint "saved". With WITH_MPI it is a rank, and
 * takes its part of each batch. */

#include <stdio.h>
#include <stdlib.h>

#include "tensor_bytes.h"
#ifdef WITH_MPI
#include "halograd/mpi.h"
#endif

halograd_status app_create(const halograd_options* options, halograd_instance** model);

enum { most_ports = 8 };

static void read_batch(const halograd_tensor_info* input, long number, void* to) {
  FILE* const file = fopen(input->name, "rb");
  if (file == NULL || fseek(file, number * tensor_bytes(input), SEEK_SET) != 0 ||
      fread(to, tensor_bytes(input), 1, file) != 1)
    exit(3);
  fclose(file);
}

static halograd_status train(halograd_instance* model, long first, long steps, int rank, int ranks) {
  const halograd_entry_info* const entry = halograd_find_entry(model, "train");
  void* inputs[most_ports] = {0};
  for (int i = 0; i < entry->input_count; ++i) inputs[i] = malloc(tensor_bytes(&entry->inputs[i].tensor));
  halograd_status status = HALOGRAD_OK;
  for (long step = first; step < steps && status == HALOGRAD_OK; ++step) {
    float loss = 0;
    void* const outputs[most_ports] = {&loss};
    for (int i = 0; i < entry->input_count; ++i) read_batch(&entry->inputs[i].tensor, step * ranks + rank, inputs[i]);
    status = halograd_call(model, "train", (const void* const*)inputs, entry->batch, NULL, outputs);
    if (rank == 0) printf("%.9g\n", loss);
  }
  for (int i = 0; i < entry->input_count; ++i) free(inputs[i]);
  return status;
}

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) return 2;
  const long first = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
  halograd_options options = {0};
#ifdef WITH_MPI
  halograd_mpi mpi;
  MPI_Init(&argc, &argv);
  options.ranks = halograd_mpi_ranks(&mpi, MPI_COMM_WORLD);
#endif
  const halograd_ranks ranks = options.ranks != NULL ? *options.ranks : (halograd_ranks){.count = 1};
  halograd_instance* model = NULL;
  halograd_status status = app_create(&options, &model);
  if (status == HALOGRAD_OK && ranks.rank == 0) puts(halograd_target(model));
  if (status == HALOGRAD_OK) status = halograd_load(model, argv[1]);
  if (status == HALOGRAD_OK) status = train(model, first, strtol(argv[2], NULL, 10), ranks.rank, ranks.count);
  if (status == HALOGRAD_OK) status = halograd_save(model, "saved");
  if (status != HALOGRAD_OK) fprintf(stderr, "%s\n", halograd_error(model));
  halograd_destroy(model);
#ifdef WITH_MPI
  MPI_Finalize();
#endif
  return status == HALOGRAD_OK ? 0 : 1;
}
