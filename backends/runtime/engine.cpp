#include "backends/runtime/engine.h"

#include <algorithm>
#include <cmath>

namespace halograd::runtime {

const char* first_not_finite(const halograd_program& program, const Engine& engine) {
  std::array<float, 4096> piece{};
  for (const halograd_stored_tensor& tensor : std::span(program.tensors, program.tensor_count)) {
    for (std::int64_t done = 0; tensor.stays_finite != 0 && done < tensor.place.bytes; done += sizeof piece) {
      const auto bytes = std::min<std::int64_t>(sizeof piece, tensor.place.bytes - done);
      engine.read({tensor.place.block, tensor.place.offset + done, bytes}, piece.data());
      if (!std::ranges::all_of(std::span(piece).first(bytes / sizeof(float)), [](float x) { return std::isfinite(x); }))
        return tensor.info.name;
    }
  }
  return nullptr;
}

} // namespace halograd::runtime
