// The parts of Dataset that read a step's graph. An app with only a generated library does not link them.

#include <random>

#include "apps/data/dataset.h"
#include "dsl/interpreter/random_inputs.h"

namespace halograd::data {

std::vector<InputSpec> Dataset::input_specs(const ir::EntryPoint& entry) {
  std::vector<InputSpec> specs;
  for (const ir::NodePtr& input : entry.inputs) {
    const Extents shape = capacities(input->shape);
    const bool is_batched = entry.is_batched(*input);
    specs.push_back({.name = input->name,
                     .type = input->type,
                     .example = {shape.begin() + (is_batched ? 1 : 0), shape.end()},
                     .is_batched = is_batched,
                     .classes = input->type == f32 ? 0 : id_limit(entry, input)});
  }
  return specs;
}

Dataset Dataset::invent(const ir::EntryPoint& entry, std::int64_t batches, std::uint64_t seed) {
  const std::vector<InputSpec> specs = input_specs(entry);
  std::vector<Binding> bindings;
  std::mt19937_64 random(seed);
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const InputSpec& spec = specs[i];
    const std::int64_t rows = spec.is_batched ? entry.batch * batches : 1;
    const auto values = std::make_shared<runtime::Pages>(rows * spec.bytes());
    fill_at_random(entry, entry.inputs[i], {values->data(), values->size()}, random);
    bindings.push_back({{.dtype = spec.dtype(),
                         .shape = {rows, spec.elements()},
                         .bytes = {{reinterpret_cast<const char*>(values->data()), values->size()}, values}}});
  }
  return {entry.batch, specs, bindings};
}

} // namespace halograd::data
