#include "autotuner/measure/runner/step_library.h"

#include <cstring>

#include "backends/runtime/tensor_info.h"
#include "support/gzip.h"

namespace halograd::tuning {
namespace {

std::filesystem::path unzipped(const std::filesystem::path& file, const std::filesystem::path& to) {
  write_file(to, read_unzipped(file));
  return to;
}

/// SplitMix64's finaliser, so that any part of a tensor can be drawn by itself.
std::uint64_t scrambled(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

} // namespace

StepLibrary::StepLibrary(const std::filesystem::path& file, const folder::Values& values, bool apart)
    : values_(values), library_(unzipped(file, work_.path() / "step.so")) {
  const auto* found = library_.find<const halograd_program*>("step_program");
  if (found != nullptr && apart) found = found->otherwise;
  if (found == nullptr) throw Error("a step's library is damaged");
  program_ = *found;
  program_.otherwise = nullptr;
  program_.first_values = {.context = this};
  program_.first_values.read = [](const void* self, int tensor, std::int64_t offset, std::int64_t bytes, void* out) {
    static_cast<const StepLibrary*>(self)->read(tensor, offset,
                                                {static_cast<std::byte*>(out), static_cast<std::size_t>(bytes)});
  };
}

void StepLibrary::read(int tensor, std::int64_t offset, std::span<std::byte> out) const {
  const halograd_tensor_info& info = program_.tensors[tensor].info;
  const auto& [elements, is_sample] = values_.tensors.at(info.name);
  if (!is_sample) {
    std::memcpy(out.data(), elements.data() + offset, out.size());
    return;
  }
  const std::size_t size = runtime::size_of(info.type);
  const std::uint64_t first = digest64(info.name) + offset / size;
  for (std::size_t i = 0; i < out.size() / size; ++i)
    std::memcpy(&out[i * size], &elements[scrambled(first + i) % (elements.size() / size) * size], size);
}

} // namespace halograd::tuning
