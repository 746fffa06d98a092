#pragma once

#include "halograd/runtime.h"

static inline long tensor_bytes(const halograd_tensor_info* tensor) {
  static const long sizes[] = {1, 1, 1, 4, 4, 8, 2, 2, 4, 8};
  long bytes = sizes[tensor->type];
  for (int axis = 0; axis < tensor->rank; ++axis) bytes *= (long)tensor->shape[axis];
  return bytes;
}
