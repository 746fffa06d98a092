#include "backends/runtime/engine.h"

#include <algorithm>
#include <cmath>

namespace halograd::runtime {

const char* first_not_finite(const halograd_program& program, const Engine& engine) {
  std::array<std::byte, 16384> piece{};
  for (const halograd_stored_tensor& tensor : std::span(program.tensors, program.tensor_count)) {
    for (std::int64_t done = 0; tensor.stays_finite != 0 && done < tensor.place.bytes; done += sizeof piece) {
      const auto bytes = std::min<std::int64_t>(sizeof piece, tensor.place.bytes - done);
      engine.read({tensor.place.block, tensor.place.offset + done, bytes}, piece.data());
      const std::int64_t count = bytes / size_of(tensor.info.type);
      if (finite_run(tensor.info.type, piece.data(), count) < count) return tensor.info.name;
    }
  }
  return nullptr;
}

} // namespace halograd::runtime
