// The parts of Dataset that read a step's graph. An app with only a generated library does not link them.

#include <random>

#include <fmt/core.h>

#include "apps/data/dataset.h"
#include "dsl/interpreter/random_inputs.h"
#include "halograd/error.h"

namespace halograd::data {

Extents Dataset::lengths_for(const ir::EntryPoint& entry, const GivenLengths& given) {
  Extents lengths;
  for (const ir::NodePtr& axis : entry.lengths) {
    const std::int64_t length =
        lengths.emplace_back(given.contains(axis->name) ? given.at(axis->name) : axis->capacity);
    if (length < 1 || length > axis->capacity)
      throw Error(fmt::format("the axis '{}' takes a length of 1 to {}, not {}", axis->name, axis->capacity, length));
  }
  return lengths;
}

std::vector<InputSpec> Dataset::input_specs(const ir::EntryPoint& entry, const GivenLengths& given) {
  const Extents lengths = lengths_for(entry, given);
  std::vector<InputSpec> specs;
  for (const ir::NodePtr& input : entry.inputs) {
    const Extents shape = capacities(input->shape);
    const bool is_batched = entry.is_batched(*input);
    specs.push_back({.name = input->name,
                     .type = input->type,
                     .example = {shape.begin() + (is_batched ? 1 : 0), shape.end()},
                     .is_batched = is_batched,
                     .classes = is_float(input->type) ? 0 : id_limit(entry, input)});
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const int number = entry.length_number(input->shape[axis]);
      if (number < 0) continue;
      const ir::Node& named = *entry.lengths[number];
      const int position = axis - (is_batched ? 1 : 0);
      const std::int64_t scale = input->shape[axis].scale();
      specs.back().named.push_back({position, number, named.name, scale, named.capacity, !given.contains(named.name)});
      specs.back().example[position] = lengths[number] * scale;
    }
  }
  return specs;
}

Dataset Dataset::invent(const ir::EntryPoint& entry, std::int64_t batches, std::uint64_t seed,
                        const GivenLengths& given) {
  const Extents lengths = lengths_for(entry, given);
  std::vector<InputSpec> specs = input_specs(entry, given);
  std::vector<Binding> bindings;
  std::mt19937_64 random(seed);
  for (std::size_t i = 0; i < specs.size(); ++i) {
    InputSpec& spec = specs[i];
    spec.named.clear();
    const std::int64_t rows = spec.is_batched ? entry.batch * batches : 1;
    const auto values = std::make_shared<runtime::Pages>(rows * spec.bytes());
    fill_at_random(entry, entry.inputs[i], {values->data(), values->size()}, random, lengths);
    bindings.push_back({{.dtype = spec.dtype(),
                         .shape = {rows, spec.elements()},
                         .bytes = {{reinterpret_cast<const char*>(values->data()), values->size()}, values}}});
  }
  return {entry.batch, specs, bindings, 1, lengths};
}

} // namespace halograd::data
