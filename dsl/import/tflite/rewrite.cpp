// Writes a model back. The schema here knows only part of a file, so the file is kept as it is: weights are changed
// where they lie, and what has to grow is built in front of the old bytes and points into them.

#include <algorithm>
#include <cstring>
#include <utility>

#include <fmt/core.h>

#include "dsl/import/tflite/graph.h"

namespace halograd::detail {
namespace {

using flatbuffers::Offset;
using Use = AppliedModel::Weight;
using Int32s = std::vector<std::int32_t>;

class Rewriter {
public:
  explicit Rewriter(const ModelGraph& graph) : graph_(graph), bytes_(graph.bytes) {
    for (const schema::Graph* part : *graph.model->graphs()) {
      for (std::size_t i = 0; i < size_of(part->tensors()); ++i)
        ++data_uses_[data_in(part->tensors()->Get(i)->buffer())];
    }
    for (const ModelGraph::Operator& op : graph.operators) {
      for (const std::int64_t input : op.inputs) ++tensor_uses_[input];
    }
    for (const std::int64_t output : graph.outputs) ++tensor_uses_[output];
  }

  /// Writes one parameter. All its `uses` end up reading one tensor.
  void set_weight(const std::vector<Use>& uses, const std::vector<float>& values) {
    const Use& first = uses.front();
    const bool is_added = !first.added_shape.empty();
    const std::int64_t index = is_added ? -1 : tensor_of(first);
    const Shape shape = is_added ? first.added_shape : graph_.shape_of(graph_.stored_as(index));
    if (std::ssize(values) != element_count(shape))
      fail(fmt::format("{} values do not fill '{}'", values.size(), first.parameter));
    const float neutral = first.input == Use::gain_after ? 1 : 0;
    if (is_added ? std::ranges::count(values, neutral) == std::ssize(values)
                 : values == graph_.floats_of(graph_.stored_as(index)))
      return;
    const std::string data(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    if (!is_added) {
      const std::span<const std::byte> old = graph_.data_of(index);
      const bool has_all_uses = tensor_uses_[index] == std::ssize(uses) &&
                                std::ranges::all_of(uses, [&](const Use& use) { return tensor_of(use) == index; });
      const bool is_plain = graph_.tensor(index).type() == f32_type && graph_.tensor(index).sparsity() == nullptr;
      if (is_plain && old.size() == data.size() && has_all_uses && data_uses_[old.data()] == 1)
        return change(old.data(), data);
    }
    // The weight gets a new tensor: the file lacks it, or other uses need the old values, or those are no plain f32.
    const Numbers extents = capacities(shape);
    const std::int32_t own = add_tensor(
        {{extents.begin(), extents.end()}, {}, first.parameter + (is_added ? "" : "_trained"), add_buffer(data)});
    for (const Use& use : uses) {
      if (!is_added) --tensor_uses_[tensor_of(use)];
      new_inputs_[use.operator_number][use.input] = own;
    }
  }

  /// Must follow the last weight, since adding a weight can add operators and so renumber the others.
  void set_settings(const std::optional<TrainingSettings>& given) {
    std::vector<int> starts = {0};
    for (int op = 0; op < std::ssize(graph_.operators); ++op)
      starts.push_back(starts.back() + 1 + static_cast<int>(operators_after(op).size()));
    if (!given && starts.back() == std::ssize(graph_.operators)) return;
    TrainingSettings settings = given ? *given : stored_settings(graph_);
    if (!given && !settings.trainable_operators) return;
    if (settings.trainable_operators) {
      for (const int op : std::exchange(*settings.trainable_operators, {})) {
        for (int number = starts.at(op); number < starts.at(op + 1); ++number)
          settings.trainable_operators->push_back(number);
      }
    }
    set_metadata(training_metadata, settings_bytes(settings));
  }

  void set_metadata(const std::string& name, const std::string& bytes) { metadata_[name] = add_buffer(bytes); }

  std::string finish() {
    if (buffers_.empty()) return bytes_;
    std::size_t size =
        bytes_.size() + (1 << 20) + 4 * (size_of(graph_.model->buffers()) + size_of(graph_.main->tensors()));
    for (const auto& [op, inputs] : new_inputs_) size += 2048 + 4 * graph_.operators[op].inputs.size();
    for (const std::string& data : buffers_) size += data.size() + 2048;
    if (size >= FLATBUFFERS_MAX_BUFFER_SIZE) fail("it would be larger than 2 GiB");
    // Old data stays aligned if the old bytes move by a multiple of this.
    constexpr std::size_t alignment = 16;
    bytes_.resize((bytes_.size() + alignment - 1) / alignment * alignment);
    builder_.Align(alignment);
    builder_.PushBytes(reinterpret_cast<const std::uint8_t*>(bytes_.data()), bytes_.size());
    builder_.Finish(new_model(), graph_.is_tflite ? "TFL3" : "CIR0");
    std::string result(reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize());
    move_file_offsets(result);
    return result;
  }

private:
  struct NewTensor {
    Int32s shape;
    Int32s signature;
    std::string name;
    std::uint32_t buffer;
  };

  std::int64_t tensor_of(const Use& use) const { return graph_.operators.at(use.operator_number).inputs.at(use.input); }

  std::int32_t add_tensor(NewTensor tensor) {
    tensors_.push_back(std::move(tensor));
    return static_cast<std::int32_t>(size_of(graph_.main->tensors()) + tensors_.size() - 1);
  }

  const std::byte* data_in(std::size_t buffer) const {
    return buffer < size_of(graph_.model->buffers()) ? graph_.buffer(buffer).data() : nullptr;
  }

  std::size_t position_of(const void* old) const { return static_cast<const char*>(old) - graph_.bytes.data(); }
  void change(const void* old, std::string_view data) { bytes_.replace(position_of(old), data.size(), data); }

  std::uint32_t add_buffer(std::string data) {
    if (size_of(graph_.model->buffers()) + buffers_.size() == 0) buffers_.emplace_back(); // the first is always empty
    buffers_.push_back(std::move(data));
    return static_cast<std::uint32_t>(size_of(graph_.model->buffers()) + buffers_.size() - 1);
  }

  /// A FlatBuffers builder counts offsets from the end, which is where the old bytes are.
  template <class T> Offset<T> kept(const T* old) const {
    return old != nullptr ? static_cast<flatbuffers::uoffset_t>(bytes_.size() - position_of(old)) : 0;
  }

  template <class T> std::vector<Offset<T>> all_kept(const flatbuffers::Vector<Offset<T>>* old) const {
    std::vector<Offset<T>> all(size_of(old));
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = kept(old->Get(i));
    return all;
  }

  std::uint32_t add_code(std::string_view name, int version) {
    const std::pair wanted(operator_code(name), version);
    if (std::ranges::count(codes_, wanted) == 0) codes_.push_back(wanted);
    return size_of(graph_.model->codes()) + (std::ranges::find(codes_, wanted) - codes_.begin());
  }

  /// The weights that need a MUL or an ADD after this operator: each one's `input`, and its tensor.
  std::vector<std::pair<int, std::int32_t>> operators_after(int op) const {
    std::vector<std::pair<int, std::int32_t>> all;
    for (const int place : {Use::gain_after, Use::bias_after}) {
      if (new_inputs_.contains(op) && new_inputs_.at(op).contains(place))
        all.emplace_back(place, new_inputs_.at(op).at(place));
    }
    return all;
  }

  /// Adds a tensor for an intermediate value in the computation of this one.
  std::int32_t add_step_towards(std::int64_t result, int place) {
    const auto all = [](const flatbuffers::Vector<std::int32_t>* items) {
      return items != nullptr ? Int32s(items->begin(), items->end()) : Int32s();
    };
    return add_tensor({all(graph_.tensor(result).shape()), all(graph_.tensor(result).signature()),
                       graph_.name_of(result) + (place == Use::gain_after ? "_before_gain" : "_before_bias"), 0});
  }

  /// The operator with its new inputs, and those after it. The last of them has its output and its fused activation.
  void add_changed_operator(int number, std::vector<Offset<schema::Operator>>& operators) {
    const ModelGraph::Operator& op = graph_.operators[number];
    Int32s inputs(op.inputs.begin(), op.inputs.end());
    for (const auto& [input, tensor] : new_inputs_.at(number)) {
      if (input >= std::ssize(inputs)) inputs.resize(input + 1, -1);
      if (input >= 0) inputs[input] = tensor;
    }
    constexpr int version_with_bias = 3; // of TRANSPOSE_CONV
    const bool is_too_old = op.code == operator_code("TRANSPOSE_CONV") && inputs.size() > op.inputs.size() &&
                            graph_.model->codes()->Get(op.table->code())->version() < version_with_bias;
    std::uint32_t code = is_too_old ? add_code("TRANSPOSE_CONV", version_with_bias) : op.table->code();
    schema::Options kind = op.table->options_type();
    Offset<void> options = kept(op.table->options());
    const auto after = operators_after(number);
    const std::int8_t activation = graph_.activation_of(op);
    if (!after.empty() && activation != 0) options = schema::CreateActivationOptions(builder_).Union();
    for (std::size_t i = 0; i < after.size(); ++i) {
      const auto [place, weight] = after[i];
      const Int32s outputs = {add_step_towards(op.outputs.at(0), place)};
      operators.push_back(schema::CreateOperatorDirect(builder_, code, &inputs, &outputs, kind, options));
      inputs = {outputs[0], weight};
      code = add_code(place == Use::gain_after ? "MUL" : "ADD", 1);
      kind = place == Use::gain_after ? schema::Options::Mul : schema::Options::Add;
      options = schema::CreateActivationOptions(builder_, i + 1 == after.size() ? activation : std::int8_t{0}).Union();
    }
    const Int32s outputs(op.outputs.begin(), op.outputs.end());
    operators.push_back(schema::CreateOperatorDirect(builder_, code, &inputs, &outputs, kind, options));
  }

  Offset<schema::Graph> new_main_graph() {
    const schema::Graph& old = *graph_.main;
    std::vector<Offset<schema::Operator>> operators;
    for (int op = 0; op < std::ssize(graph_.operators); ++op)
      new_inputs_.contains(op) ? add_changed_operator(op, operators)
                               : operators.push_back(kept(graph_.operators[op].table));
    std::vector<Offset<schema::Tensor>> tensors = all_kept(old.tensors());
    for (const NewTensor& tensor : tensors_) {
      tensors.push_back(schema::CreateTensorDirect(builder_, &tensor.shape, f32_type, tensor.buffer,
                                                   tensor.name.c_str(), 0, 0, 0,
                                                   tensor.signature.empty() ? nullptr : &tensor.signature));
    }
    const auto all_tensors = builder_.CreateVector(tensors);
    const auto all_operators = builder_.CreateVector(operators);
    return schema::CreateGraph(builder_, all_tensors, kept(old.inputs()), kept(old.outputs()), all_operators,
                               kept(old.name()));
  }

  Offset<schema::Model> new_model() {
    const schema::Model& old = *graph_.model;
    std::vector<Offset<schema::Buffer>> buffers = all_kept(old.buffers());
    for (const std::string& data : buffers_) {
      const std::vector<std::uint8_t> own(data.begin(), data.end());
      buffers.push_back(schema::CreateBufferDirect(builder_, own.empty() ? nullptr : &own));
    }
    std::vector<Offset<schema::Graph>> graphs = all_kept(old.graphs());
    if (!tensors_.empty()) graphs[0] = new_main_graph();
    std::vector<Offset<schema::Metadata>> metadata;
    for (std::size_t i = 0; i < size_of(old.metadata()); ++i) {
      const flatbuffers::String* name = old.metadata()->Get(i)->name();
      if (name == nullptr || !metadata_.contains(name->str())) metadata.push_back(kept(old.metadata()->Get(i)));
    }
    for (const auto& [name, buffer] : metadata_)
      metadata.push_back(schema::CreateMetadataDirect(builder_, name.c_str(), buffer));
    std::vector<Offset<schema::OperatorCode>> codes = all_kept(old.codes());
    for (const auto& [code, version] : codes_)
      codes.push_back(schema::CreateOperatorCode(builder_, static_cast<std::int8_t>(code), 0, version, code));
    const auto all_codes = builder_.CreateVector(codes);
    const auto all_graphs = builder_.CreateVector(graphs);
    const auto all_buffers = builder_.CreateVector(buffers);
    const auto all_metadata = builder_.CreateVector(metadata);
    return schema::CreateModel(builder_, old.version(), all_codes, all_graphs, kept(old.description()), all_buffers,
                               kept(old.metadata_buffers()), all_metadata, kept(old.signatures()),
                               kept(old.external_groups()), kept(old.external_buffers()));
  }

  /// Data after the FlatBuffer is found by its distance from the start of the file, which has grown.
  void move_file_offsets(std::string& result) const {
    const std::uint64_t shift = result.size() - bytes_.size();
    const auto move = [&](const void* table, flatbuffers::voffset_t field, std::uint64_t offset) {
      if (offset <= 1) return;
      offset += shift;
      std::memcpy(&result[shift + position_of(static_cast<const flatbuffers::Table*>(table)->GetAddressOf(field))],
                  &offset, sizeof offset);
    };
    for (std::size_t i = 0; i < size_of(graph_.model->buffers()); ++i)
      move(graph_.model->buffers()->Get(i), schema::Buffer::VT_OFFSET, graph_.model->buffers()->Get(i)->offset());
    for (const schema::Graph* part : *graph_.model->graphs()) {
      for (std::size_t i = 0; i < size_of(part->operators()); ++i)
        move(part->operators()->Get(i), schema::Operator::VT_CUSTOM_OFFSET, part->operators()->Get(i)->custom_offset());
    }
  }

  const ModelGraph& graph_;
  std::string bytes_;
  std::map<const std::byte*, int> data_uses_;
  std::map<std::int64_t, int> tensor_uses_;
  std::vector<NewTensor> tensors_;
  std::map<int, std::map<int, std::int32_t>> new_inputs_; ///< by operator, and then by a weight's `input`
  std::vector<std::pair<int, int>> codes_;                ///< new operator codes, each with its version
  std::vector<std::string> buffers_;
  std::map<std::string, std::uint32_t> metadata_; ///< the new buffer of each name
  flatbuffers::FlatBufferBuilder builder_;
};

} // namespace

std::string rewrite(const ModelGraph& graph, const std::vector<AppliedModel::Weight>& weights,
                    const ModelFile::WeightValues& values, const std::optional<TrainingSettings>& settings,
                    const std::map<std::string, std::string>& notes) {
  Rewriter rewriter(graph);
  std::map<std::string, std::vector<Use>> uses;
  for (const Use& use : weights) uses[use.parameter].push_back(use);
  for (const Use& use : weights) {
    if (const auto all = uses.extract(use.parameter)) rewriter.set_weight(all.mapped(), values(use.parameter));
  }
  rewriter.set_settings(settings);
  for (const auto& [name, bytes] : notes) rewriter.set_metadata(name, bytes);
  return rewriter.finish();
}

} // namespace halograd::detail
