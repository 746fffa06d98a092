#include <cstring>

#include "apps/command/commands.h"
#include "apps/data/data_file.h"
#include "apps/trainer/batches.h"
#include "backends/runtime/checkpoint/safetensors.h"
#include "support/files.h"

namespace halograd::command {
namespace {

struct PredictOptions : SessionOptions {
  std::string output;
};

/// Fails if the outputs would come from parameters as they are before any training. Values that the step or the model
/// file spells out are taken for trained ones.
void require_trained_weights(const Session& session, const std::string& entry, const std::set<std::string>& loaded) {
  const ir::Program& program = session.program;
  std::set<const ir::Variable*> random;
  for (const auto& first : program.entry(ir::initialize_entry).updates) {
    const auto is_seed = [](const ir::NodePtr& node) { return node->kind == ir::Node::Kind::Input; };
    if (std::ranges::any_of(ir::topological_order({first.value}), is_seed)) random.insert(first.variable.get());
  }
  std::vector<const ir::Variable*> used;
  for (const ir::NodePtr& node : ir::topological_order(program.entry(entry).roots())) {
    if (node->variable && node->variable->role == ir::Variable::Role::Parameter) used.push_back(node->variable.get());
  }
  const bool has_values = std::ranges::any_of(used, [](const auto* v) { return !v->data.empty(); });
  const std::set<const ir::Variable*> trained = program.finite_variables();
  for (const ir::Variable* parameter : used) {
    if (loaded.contains(parameter->name) ||
        (!random.contains(parameter) && (has_values || !trained.contains(parameter))))
      continue;
    throw Error(fmt::format("{}: '{}' would have its {} first value; give --weights a checkpoint that has it. "
                            "'train --epochs 0 --save FILE' writes an untrained one",
                            session.path, parameter->name, random.contains(parameter) ? "random" : "untrained"));
  }
}

void predict(const PredictOptions& options, Result& result) {
  Session session(options, Purpose::Predicting);
  const std::string name = session.pick_entry(ir::predict_entry);
  session.make_plan({name});
  const data::Dataset data = session.dataset(name);
  check_writable(options.output);
  refuse_checkpoint(options.output);
  const bool is_npy = options.output.ends_with(".npy");
  if ((is_npy && session.program.entry(name).outputs.size() != 1) || options.output.ends_with(".npz") ||
      options.output.ends_with(".csv"))
    throw Error(fmt::format("{}: predict writes safetensors, .raw, or for a single output .npy", options.output));
  const backend::Executable executable = session.compile();
  std::set<std::string> loaded;
  const auto instance = session.instantiate(executable, &loaded);
  require_trained_weights(session, name, loaded);
  const int number = session.plan.entry_number(name);
  const halograd_entry& entry = executable.program().entries[number];
  trainer::Batches runner(*instance, number, data, session.data_name());
  const std::int64_t batches = runner.count();

  // An output with a batch axis gets a row for each example. Any other gets a new axis, with a row for each batch.
  std::vector<runtime::Pages> values;
  std::vector<runtime::TensorToWrite> tensors;
  const runtime::Extents full(entry.batch, data.lengths().data());
  for (const halograd_port& port : std::span(entry.outputs, entry.output_count)) {
    const halograd_tensor_info& info = port.info;
    std::vector<std::int64_t> shape(info.rank);
    for (int axis = 0; axis < info.rank; ++axis) shape[axis] = full.along(entry, port, axis);
    if (info.batched != 0)
      shape[0] = shape[0] / entry.batch * data.examples();
    else if (entry.batch > 0)
      shape.insert(shape.begin(), batches);
    const std::byte* const all = values.emplace_back(full.bytes(entry, port) * batches).data();
    tensors.push_back(
        {info.name, info.type, shape,
         [all, size = runtime::size_of(info.type)](std::int64_t first, std::int64_t count, std::byte* out) {
           std::memcpy(out, all + first * size, count * size);
         }});
  }
  for (std::int64_t batch = 0; batch < batches; ++batch) {
    std::vector<void*> outputs;
    for (std::size_t i = 0; i < values.size(); ++i)
      outputs.push_back(values[i].data() + batch * full.bytes(entry, entry.outputs[i]));
    runner.run(batch, {}, outputs.data());
  }
  if (is_npy || options.output.ends_with(".raw")) {
    std::string bytes = is_npy ? data::npy_header(static_cast<DType>(tensors[0].type), tensors[0].shape) : "";
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      bytes.append(reinterpret_cast<const char*>(values[i].data()),
                   runtime::element_count(tensors[i].shape) * runtime::size_of(tensors[i].type));
    }
    write_file(options.output, bytes);
  } else {
    runtime::write_safetensors(options.output, tensors);
  }
  result.json = {{"examples", data.examples()}};
  result.line("{}: the outputs for {} examples", options.output, data.examples());
}

} // namespace

void declare_predict(Flags& flags) {
  PredictOptions& options = flags.runs(predict);
  add_step_flags(flags, options);
  add_running_flags(flags, options);
  require_data(flags, options.data);
  flags.output("-o,--output", options.output, "The file to write: safetensors, .npy or .raw")->required();
}

} // namespace halograd::command
