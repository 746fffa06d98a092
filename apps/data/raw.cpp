// Files of bare elements, as onert reads them.

#include <algorithm>
#include <bit>
#include <cstring>

#include <fmt/core.h>

#include "apps/data/binding.h"
#include "halograd/error.h"

namespace halograd::data {
namespace {

/// Whether labels are f32, and not i32. Every positive whole float, read as an integer, is far beyond any class.
bool has_float_labels(const FileArray& labels) {
  for (std::int64_t i = 0; i < labels.elements(); ++i) {
    std::int32_t bits = 0;
    std::memcpy(&bits, labels.at(i), sizeof bits);
    if (bits != 0) return bits >= std::bit_cast<std::int32_t>(1.0F);
  }
  return false;
}

} // namespace

std::vector<Binding> split_raw(const Bytes& bytes, const std::string& file, const std::vector<InputSpec>& specs,
                               const Sources& sources, std::optional<std::int64_t> examples) {
  const std::int64_t size = std::ssize(bytes.view);
  std::int64_t sample = 0;
  std::int64_t one_hot_sample = 0;
  for (const InputSpec& spec : specs) {
    if (!spec.is_batched)
      throw Error(fmt::format("{}: a raw file cannot hold '{}', which has no batch axis", file, spec.name));
    sample += spec.bytes();
    one_hot_sample += spec.bytes() * (spec.recodes && !is_float(spec.type) ? spec.classes : 1);
  }
  if (sample == 0) throw Error(fmt::format("{}: the step has no input for it", file));
  // onert's files have one-hot rows, even for a model whose loss takes labels.
  const bool is_one_hot = one_hot_sample != sample && examples == size / one_hot_sample;
  if (is_one_hot) sample = one_hot_sample;
  const std::int64_t count = size / sample;
  if (count == 0) throw Error(fmt::format("{}: it has {} bytes, and one sample has {}", file, size, sample));
  if (examples && count != examples) {
    throw Error(fmt::format("{}: it has {} samples of {} bytes, but {} has {}", file, count, sample, sources.raw_inputs,
                            *examples));
  }
  if (size % sample != 0) {
    throw Error(fmt::format("{}: {} bytes are left after {} samples of {}, so it is truncated or has other types or "
                            "shapes than the inputs",
                            file, size % sample, count, sample));
  }

  std::vector<Binding> parts;
  Bytes rest = bytes;
  for (const InputSpec& spec : specs) {
    const bool takes_labels = spec.recodes && !is_float(spec.type);
    FileArray array{file, "", spec.dtype(), {count, spec.elements()}, rest};
    if (takes_labels && is_one_hot) array.shape.push_back(spec.classes);
    if (takes_labels && (is_one_hot || has_float_labels(array))) array.dtype = "F32";
    array.bytes.view = rest.view.substr(0, array.elements() * size_of(spec.type));
    rest = rest.from(array.bytes.view.size());
    parts.push_back({array, takes_labels && is_one_hot ? Coding::OneHotToLabels : Coding::Plain});
  }
  return parts;
}

std::vector<Binding> bind_raw(const std::vector<InputSpec>& specs, const Sources& sources) {
  std::vector<InputSpec> inputs;
  std::vector<InputSpec> targets;
  for (const InputSpec& spec : specs) (spec.is_target ? targets : inputs).push_back(spec);
  std::vector<Binding> parts = split_raw(Bytes::mapped(sources.raw_inputs), sources.raw_inputs, inputs, sources);
  if (!targets.empty()) {
    if (sources.raw_targets.empty()) throw Error("--load_input:raw needs --load_expected:raw here");
    std::ranges::copy(split_raw(Bytes::mapped(sources.raw_targets), sources.raw_targets, targets, sources,
                                parts.at(0).array.shape[0]),
                      std::back_inserter(parts));
  }
  std::vector<Binding> all;
  all.reserve(specs.size());
  for (std::size_t input = 0, target = inputs.size(); const InputSpec& spec : specs)
    all.push_back(parts[spec.is_target ? target++ : input++]);
  return all;
}

} // namespace halograd::data
