/* Runs "predict" of each library in `creators` on a full batch. The inputs follow one another in the file "inputs", and
 * the outputs go to "outputs" in the same way. */

#include <stdio.h>
#include <stdlib.h>

#include "../../integration/tensor_bytes.h"

typedef halograd_status (*creator)(const halograd_options*, halograd_instance**);
extern const creator creators[]; /* ends with null */

enum { most_arguments = 64 };

static void predict(halograd_instance* model, FILE* from, FILE* to) {
  const halograd_entry_info* const entry = halograd_find_entry(model, "predict");
  void* inputs[most_arguments] = {0};
  void* outputs[most_arguments] = {0};
  for (int i = 0; i < entry->input_count; ++i) {
    const long bytes = tensor_bytes(&entry->inputs[i].tensor);
    inputs[i] = malloc(bytes);
    if (fread(inputs[i], bytes, 1, from) != 1) exit(3);
  }
  for (int i = 0; i < entry->output_count; ++i) outputs[i] = malloc(tensor_bytes(&entry->outputs[i].tensor));
  if (halograd_call(model, "predict", (const void* const*)inputs, entry->batch, NULL, outputs) != HALOGRAD_OK) exit(4);
  for (int i = 0; i < entry->output_count; ++i) {
    if (fwrite(outputs[i], tensor_bytes(&entry->outputs[i].tensor), 1, to) != 1) exit(5);
  }
  for (int i = 0; i < most_arguments; ++i) {
    free(inputs[i]);
    free(outputs[i]);
  }
}

int main(void) {
  FILE* const from = fopen("inputs", "rb");
  FILE* const to = fopen("outputs", "wb");
  if (from == NULL || to == NULL) exit(2);
  for (const creator* create = creators; *create != NULL; ++create) {
    halograd_instance* model = NULL;
    if ((*create)(NULL, &model) != HALOGRAD_OK) exit(6);
    predict(model, from, to);
    halograd_destroy(model);
  }
  fclose(from);
  return fclose(to);
}
