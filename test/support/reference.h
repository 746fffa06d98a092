#pragma once

// PyTorch's results for the small workloads, from test/data.

#include <cmath>
#include <numeric>

#include "backends/runtime/checkpoint/safetensors.h"
#include "test/support/user.h"

namespace halograd::test {

using Floats = std::vector<float>;
using runtime::SafetensorsFile;

inline std::string data_file(const std::string& workload, const std::string& kind = "data") {
  return HALOGRAD_SOURCE_DIR "/test/data/" + workload + "." + kind + ".safetensors";
}

inline Floats values(const std::string& path, const std::string& name) {
  const SafetensorsFile file(path);
  const SafetensorsFile::Tensor& tensor = file.tensors.at(name);
  Floats all(runtime::element_count(tensor.shape));
  file.read(tensor, 0, std::ssize(all), HALOGRAD_F32, reinterpret_cast<std::byte*>(all.data()));
  return all;
}

inline double distance(const Floats& a, const Floats& b) {
  return std::sqrt(std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                                         [](double x, double y) { return (x - y) * (x - y); }));
}

/// Checks the losses of five steps from the workload's first weights, and the checkpoint "saved" after them.
inline void check_trained(const std::string& name, const Floats& losses) {
  const std::string weights = data_file(name, "weights");
  const std::string expected = data_file(name, "expected");
  CHECK_THAT(losses, Catch::Approx(values(expected, "losses")).epsilon(1e-4));
  const SafetensorsFile first(weights);
  const SafetensorsFile saved("saved");
  const SafetensorsFile wanted(expected);
  for (const auto& item : wanted.tensors) {
    const std::string& key = item.first;
    if (key == "losses") continue;
    CAPTURE(key);
    REQUIRE(saved.tensors.contains(key));
    REQUIRE(saved.tensors.at(key).shape == item.second.shape);
    // The error is relative to how far five steps moved the tensor, which is far less than its size.
    const Floats after = values(expected, key);
    const Floats zeros(after.size());
    const double change = distance(after, first.tensors.contains(key) ? values(weights, key) : zeros);
    CHECK(distance(values("saved", key), after) <= 1e-2 * std::max(change, 1e-4 * distance(after, zeros)));
  }
}

} // namespace halograd::test
