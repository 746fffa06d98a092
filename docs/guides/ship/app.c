/* Learns y = 2x + 1 from four examples, and saves the result. */

#include <stdio.h>

#include "line.h"

int main(void) {
  const float x[] = {-1, 0, 1, 2};
  const float target[] = {-1, 1, 3, 5};
  const float question = 10;
  float answer = 0;

  halograd_instance* model = NULL;
  halograd_status status = line_create(NULL, &model);
  for (int i = 0; i < 200 && status >= 0; ++i) status = line_step(model, x, target, 4, NULL);
  if (status >= 0) status = line_predict(model, &question, 1, &answer);
  if (status >= 0) status = halograd_save(model, "line.safetensors");

  if (status >= 0)
    printf("f(10) = %.2f\n", answer);
  else
    fprintf(stderr, "error: %s\n", halograd_error(model));
  halograd_destroy(model);
  return status < 0;
}
