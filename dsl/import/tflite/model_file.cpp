#include <algorithm>
#include <fstream>
#include <numeric>
#include <set>

#include "dsl/import/tflite/operators.h"
#include "dsl/step/step_data.h"
#include "support/files.h"

namespace halograd {
namespace {

using detail::ModelGraph;
using detail::Numbers;

/// Tensors may share a name, which the inputs or outputs of a step may not.
std::vector<std::string> distinct_names(const ModelGraph& graph, const Numbers& tensors) {
  std::vector<std::string> names;
  const auto is_taken = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
  for (const std::int64_t index : tensors) names.push_back(detail::free_name(graph.name_of(index), is_taken));
  return names;
}

/// Converters join the names of what they fuse with semicolons, so one of those will do if no other tensor has it.
std::int64_t tensor_named(const ModelGraph& graph, const std::string& wanted) {
  Numbers exact;
  Numbers partly;
  std::vector<std::string> names;
  for (const ModelGraph::Operator& op : graph.operators) {
    for (const std::int64_t index : op.outputs) {
      const std::string& name = names.emplace_back(graph.name_of(index));
      if (name == wanted) exact.push_back(index);
      if (fmt::format(";{};", name).find(fmt::format(";{};", wanted)) != std::string::npos) partly.push_back(index);
    }
  }
  const Numbers& found = exact.empty() ? partly : exact;
  if (found.size() == 1) return found[0];
  if (!found.empty()) names.clear();
  for (const std::int64_t index : found) names.push_back(graph.name_of(index));
  fail(fmt::format("{} '{}'; choose among:\n  {}",
                   found.empty() ? "no operator computes a tensor" : "several tensors go by", wanted,
                   fmt::join(names, "\n  ")));
}

/// The length that the first axis of every input has, if they have further axes; otherwise 1.
std::int64_t common_rows(const ModelGraph& graph) {
  std::set<std::int64_t> lengths;
  for (const std::int64_t index : graph.inputs) {
    const auto* shape = graph.tensor(index).shape();
    lengths.insert(detail::size_of(shape) > 1 ? std::max(shape->Get(0), 1) : 1);
  }
  return lengths.size() == 1 ? *lengths.begin() : 1;
}

} // namespace

Shape ModelFile::Input::batch_shape(const Dim& batch) const { return joined({batch}, example); }

ModelFile::ModelFile(const std::filesystem::path& path, const ImportOptions& options) : options(options) {
  std::error_code unknown;
  if (const std::uintmax_t size = std::filesystem::file_size(path, unknown);
      !unknown && size >= FLATBUFFERS_MAX_BUFFER_SIZE)
    throw Error(fmt::format("{}: it has {} bytes, and the limit for a model is 2 GiB", path.string(), size));
  std::string bytes = read_file(path);
  const OperatorScope scope(path.string(), {});
  graph_ = std::make_shared<const ModelGraph>(std::move(bytes), path.string());
  if ((rows_ = common_rows(*graph_)) == 1) return;
  // The first axis is a batch if no operator mixes its rows. Otherwise the whole of an input is one example.
  try {
    Step trial("trial");
    std::vector<Tensor> tensors;
    for (const Input& input : inputs()) tensors.push_back(trial.input(input.name, input.batch_shape(2), input.type));
    apply(trial, tensors);
  } catch (const Error&) {
    rows_ = 1;
  }
}

bool ModelFile::recognises(const std::filesystem::path& path) {
  std::string start(8, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.ends_with("CIR0") || start.ends_with("TFL3") ||
         std::set<std::string>{".circle", ".circle+", ".tflite"}.contains(path.extension());
}

const std::string& ModelFile::path() const { return graph_->label; }
bool ModelFile::is_tflite() const { return graph_->is_tflite; }
int ModelFile::operator_count() const { return static_cast<int>(graph_->operators.size()); }
std::vector<std::string> ModelFile::output_names() const { return distinct_names(*graph_, graph_->outputs); }

std::vector<ModelFile::Input> ModelFile::inputs() const {
  const OperatorScope scope(graph_->label, {});
  std::vector<Input> all;
  for (const std::string& name : distinct_names(*graph_, graph_->inputs)) {
    const std::int64_t index = graph_->inputs[all.size()];
    Shape shape = graph_->shape_of(index);
    const auto* signature = graph_->tensor(index).signature();
    for (std::size_t axis = 1; axis < std::min(shape.size(), detail::size_of(signature)); ++axis) {
      if (signature->Get(axis) == -1 && shape[axis] == 1) shape[axis] = -1;
    }
    // Applying the model refuses other types, along with all else that is not supported.
    const std::int8_t type = graph_->tensor(index).type();
    const bool is_integer =
        type == detail::i32_type || type == detail::i64_type || type == detail::bool_type || type == detail::u8_type;
    all.push_back({name, is_integer ? graph_->type_of(index) : f32,
                   !shape.empty() && shape[0] == rows_ ? part(shape, 1) : shape});
  }
  return all;
}

std::vector<std::string> ModelFile::tensor_names() const {
  std::vector<std::string> names;
  for (const ModelGraph::Operator& op : graph_->operators) {
    for (const std::int64_t index : op.outputs) names.push_back(graph_->name_of(index));
  }
  return names;
}

TrainingSettings ModelFile::settings() const {
  const OperatorScope scope(graph_->label, {});
  return stored_settings(*graph_);
}

AppliedModel ModelFile::apply(Step& step, const std::vector<Tensor>& tensors, const std::vector<std::string>& until,
                              Constants constants, Location where) const {
  const OperatorScope scope(graph_->label, where);
  const std::vector<Input> wanted = inputs();
  if (wanted.empty() || graph_->outputs.empty()) fail("the model has no inputs, or no outputs");
  if (tensors.size() != wanted.size())
    fail(fmt::format("the model has {} inputs, and {} are given", wanted.size(), tensors.size()));
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Tensor& x = tensors[i];
    const auto fits = [](const Dim& given, const Dim& needed) { return given == needed || needed == -1; };
    if (x.rank() > 0 && x.type() == wanted[i].type &&
        std::ranges::equal(x.shape(), wanted[i].batch_shape(tensors[0].dim(0)), fits))
      continue;
    fail(fmt::format("its input '{}' takes a batch of {} {}, and not {} {}", wanted[i].name, to_string(wanted[i].type),
                     to_string(wanted[i].example), to_string(x.type()), to_string(x.shape())));
  }
  Numbers outputs = until.empty() ? graph_->outputs : Numbers();
  for (const std::string& name : until) outputs.push_back(tensor_named(*graph_, name));
  return apply_graph(*graph_, rows_, step, tensors, outputs, constants, options);
}

std::optional<std::string> ModelFile::note(std::string_view name) const {
  const OperatorScope scope(graph_->label, {});
  const auto bytes = graph_->metadata(name);
  if (!bytes) return std::nullopt;
  return std::string(reinterpret_cast<const char*>(bytes->data()), bytes->size());
}

std::string ModelFile::rewritten(const std::vector<AppliedModel::Weight>& weights, const WeightValues& values,
                                 const std::optional<TrainingSettings>& settings,
                                 const std::map<std::string, std::string>& notes) const {
  const OperatorScope scope(graph_->label, {});
  std::optional<TrainingSettings> whole = settings;
  if (whole && !whole->trainable_operators) { // onert trains only those that are listed
    std::vector<int>& all = whole->trainable_operators.emplace(graph_->operators.size());
    std::iota(all.begin(), all.end(), 0);
  }
  return rewrite(*graph_, weights, values, whole, notes);
}

Tensor nn::imported(Step& step, std::string_view name, const ModelFile& model, const Tensor& x, std::string_view until,
                    Location where) {
  const OperatorScope operator_scope("nn::imported", where);
  if (until.empty() && model.output_names().size() != 1)
    fail(fmt::format("the model has the outputs [{}]; name the one to take", fmt::join(model.output_names(), ", ")));
  const Scope scope = step.scope(name);
  return model.apply(step, {x}, until.empty() ? std::vector<std::string>() : std::vector{std::string(until)})
      .outputs.at(0);
}

} // namespace halograd
