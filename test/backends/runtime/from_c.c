/* The generated headers as C99 sees them. */

#include <string.h>

#include "classifier.h"
#include "odd_names.h"

#define EXPECT(condition)                                                                                              \
  if (!(condition)) return #condition

static const char* use(halograd_instance* model, halograd_instance* other) {
  const float x[2 * 5] = {1, 0, 0, 0, 0, 0, 1, 0, 0, 0};
  const int32_t labels[2] = {2, 0};
  const int32_t bad_labels[2] = {2, 3};
  float first = 0;
  float last = 0;
  float logits[2 * 3];
  float bias[3];

  EXPECT(classifier_step(model, x, labels, 2, &first) == HALOGRAD_OK);
  for (int i = 0; i < 30; ++i) EXPECT(classifier_step(model, x, labels, 2, NULL) == HALOGRAD_OK);
  EXPECT(classifier_evaluate(model, x, labels, 2, &last) == HALOGRAD_OK);
  EXPECT(last < first / 4);
  EXPECT(classifier_predict(model, x, 2, logits) == HALOGRAD_OK);
  EXPECT(logits[2] > logits[0] && logits[3] > logits[5]);
  EXPECT(halograd_get(model, "fc2.bias", HALOGRAD_F32, bias, 3) == HALOGRAD_OK);

  EXPECT(classifier_step(model, x, bad_labels, 2, NULL) == HALOGRAD_BAD_INDEX);
  EXPECT(strstr(halograd_error(model), "is 3 at position [1]") != NULL);
  EXPECT(classifier_step(model, NULL, labels, 2, NULL) == HALOGRAD_INVALID_ARGUMENT);
  EXPECT(strcmp(halograd_error(model), "input 'x' is null") == 0);
  EXPECT(classifier_step(other, x, labels, 2, NULL) == HALOGRAD_INVALID_ARGUMENT);
  EXPECT(strstr(halograd_error(other), "the instance is of another program") != NULL);
  EXPECT(classifier_step(NULL, x, labels, 2, NULL) == HALOGRAD_INVALID_ARGUMENT);
  EXPECT(strcmp(halograd_error(NULL), "the instance is null") == 0);
  return "";
}

/* Returns the first expectation that does not hold, or "". */
const char* use_from_c(void) {
  halograd_instance* model = NULL;
  halograd_instance* other = NULL;
  const int created = classifier_create(NULL, &model) == HALOGRAD_OK && odd_names_create(NULL, &other) == HALOGRAD_OK;
  const char* const failure = created ? use(model, other) : halograd_error(NULL);
  halograd_destroy(model);
  halograd_destroy(other);
  return failure;
}
