// Loads the checkpoint that app.c saved, and predicts with it.

#include <cstdio>
#include <vector>

#include "line.h"

int main() {
  Line model;
  model.load("line.safetensors");
  const std::vector<float> x = {10, 20};
  std::vector<float> y(x.size());
  model.predict(x, y);
  std::printf("f(20) = %.2f\n", y[1]);
}
