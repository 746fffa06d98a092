/* usage: replay WEIGHTS STEPS
 *
 * Trains any library that was compiled with --name app. Each input is a raw file of its name. It prints the target and
 * the losses, and writes the checkpoint "saved". With WITH_MPI it is a rank, and takes its part of each batch. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "halograd/program_table.h"
#ifdef WITH_MPI
#include "halograd/mpi.h"
#endif

extern const halograd_program app_program;

enum { most_ports = 8 };

static void read_batch(const halograd_port* port, long number, void* to) {
  FILE* const file = fopen(port->info.name, "rb");
  if (file == NULL || fseek(file, number * port->place.bytes, SEEK_SET) != 0 ||
      fread(to, port->place.bytes, 1, file) != 1)
    exit(3);
  fclose(file);
}

static halograd_status train(halograd_instance* model, long steps, int rank, int ranks) {
  int number = 0;
  while (strcmp(app_program.entries[number].name, "train") != 0) ++number;
  const halograd_entry* const entry = &app_program.entries[number];
  void* inputs[most_ports] = {0};
  for (int i = 0; i < entry->input_count; ++i) inputs[i] = malloc(entry->inputs[i].place.bytes);
  halograd_status status = HALOGRAD_OK;
  for (long step = 0; step < steps && status == HALOGRAD_OK; ++step) {
    float loss = 0;
    void* const outputs[most_ports] = {&loss};
    for (int i = 0; i < entry->input_count; ++i) read_batch(&entry->inputs[i], step * ranks + rank, inputs[i]);
    status = halograd_run(model, &app_program, number, (const void* const*)inputs, entry->batch, outputs);
    if (rank == 0) printf("%.9g\n", loss);
  }
  for (int i = 0; i < entry->input_count; ++i) free(inputs[i]);
  return status;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  halograd_options options = {0};
#ifdef WITH_MPI
  halograd_mpi mpi;
  MPI_Init(&argc, &argv);
  options.ranks = halograd_mpi_ranks(&mpi, MPI_COMM_WORLD);
#endif
  const halograd_ranks ranks = options.ranks != NULL ? *options.ranks : (halograd_ranks){.count = 1};
  halograd_instance* model = NULL;
  halograd_status status = halograd_create(&app_program, &options, &model);
  if (status == HALOGRAD_OK && ranks.rank == 0) puts(halograd_target(model));
  if (status == HALOGRAD_OK) status = halograd_load(model, argv[1]);
  if (status == HALOGRAD_OK) status = train(model, strtol(argv[2], NULL, 10), ranks.rank, ranks.count);
  if (status == HALOGRAD_OK) status = halograd_save(model, "saved");
  if (status != HALOGRAD_OK) fprintf(stderr, "%s\n", halograd_error(model));
  halograd_destroy(model);
#ifdef WITH_MPI
  MPI_Finalize();
#endif
  return status == HALOGRAD_OK ? 0 : 1;
}
