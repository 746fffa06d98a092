#include "apps/command/arrays.h"

#include "apps/trainer/batches.h"

namespace halograd::command {
namespace {

/// What a caller has of an input or an output.
std::size_t given_bytes(const ir::EntryPoint& entry, const ir::Node& node, std::int64_t examples,
                        const std::vector<std::int64_t>& lengths) {
  std::int64_t bytes = size_of(node.type);
  for (const Dim& dim : node.shape) {
    const int number = entry.length_number(dim);
    bytes *= number >= 0 ? lengths.at(number) * dim.scale() : dim.capacity();
  }
  return entry.is_batched(node) ? bytes / entry.batch * examples : bytes;
}

} // namespace

Arrays arrays_of(const ir::EntryPoint& entry, const runtime::Batch& batch) {
  Arrays arrays;
  for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
    const ir::Node& input = *entry.inputs[i];
    arrays[input.name] = Array::from_bytes(input.type, {static_cast<const std::byte*>(batch.inputs[i]),
                                                        given_bytes(entry, input, batch.examples, batch.lengths)});
  }
  for (std::size_t i = 0; i < entry.lengths.size(); ++i)
    arrays[entry.lengths[i]->name] = {i32, {{.integer = batch.lengths[i]}}};
  return arrays;
}

Arrays run_on_arrays(const Session& session, runtime::Instance& instance, const std::string& name,
                     const Arrays& inputs) {
  const ir::EntryPoint& entry = session.program.entry(name);
  runtime::Batch batch{{}, entry.batch};
  for (const ir::NodePtr& axis : entry.lengths) batch.lengths.push_back(inputs.at(axis->name).elements[0].integer);
  std::vector<std::vector<std::byte>> bytes;
  for (const ir::NodePtr& input : entry.inputs) {
    batch.inputs.push_back(bytes.emplace_back(inputs.at(input->name).bytes()).data());
    if (entry.is_batched(*input))
      batch.examples = static_cast<std::int64_t>(bytes.back().size() / given_bytes(entry, *input, 1, batch.lengths));
  }
  std::vector<void*> addresses;
  for (const auto& output : entry.outputs)
    addresses.push_back(bytes.emplace_back(given_bytes(entry, *output.value, batch.examples, batch.lengths)).data());
  if (trainer::run_batch(instance, session.plan.entry_number(name), batch, addresses.data()) < HALOGRAD_OK)
    throw Error(fmt::format("{}: {}: {}", session.path, name, instance.error()));
  Arrays outputs;
  for (std::size_t i = 0; i < entry.outputs.size(); ++i)
    outputs[entry.outputs[i].name] = Array::from_bytes(entry.outputs[i].value->type, bytes[entry.inputs.size() + i]);
  return outputs;
}

} // namespace halograd::command
