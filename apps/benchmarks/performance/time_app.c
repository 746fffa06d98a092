/* Trains any library that was compiled with --name app for a second, on inputs of zeros, and prints the mean
 * microseconds of a step. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "halograd/runtime.h"

halograd_status app_create(const halograd_options* options, halograd_instance** model);

static double now(void) {
  struct timespec time;
  timespec_get(&time, TIME_UTC);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double mean_step(halograd_instance* model, const void* const* inputs, int64_t examples) {
  const double start = now();
  double steps = 0;
  for (; now() < start + 1; ++steps) {
    if (halograd_call(model, "train", inputs, examples, NULL, NULL) != HALOGRAD_OK) exit(1);
  }
  return (now() - start) / steps;
}

int main(void) {
  halograd_instance* model = NULL;
  if (app_create(NULL, &model) != HALOGRAD_OK) return 1;
  const halograd_entry_info* const train = halograd_find_entry(model, "train");
  void** const inputs = calloc(train->input_count, sizeof *inputs);
  for (int i = 0; i < train->input_count; ++i) {
    size_t count = 1;
    for (int axis = 0; axis < train->inputs[i].tensor.rank; ++axis) count *= train->inputs[i].tensor.shape[axis];
    inputs[i] = calloc(count, sizeof(double));
  }
  mean_step(model, (const void* const*)inputs, train->batch); /* in which an engine optimises WebAssembly */
  printf("%g\n", 1e6 * mean_step(model, (const void* const*)inputs, train->batch));
  for (int i = 0; i < train->input_count; ++i) free(inputs[i]);
  free(inputs);
  halograd_destroy(model);
  return 0;
}
