#include "dsl/import/tflite/graph.h"

#include <algorithm>

#include <fmt/format.h>

namespace halograd::detail {
namespace {

constexpr int deepest_nesting = 16;
constexpr int most_tables = 2'000'000;

void require_at_most(std::size_t count, std::int64_t limit, const char* what) {
  if (static_cast<std::int64_t>(count) > limit)
    fail(fmt::format("it has {} {}, and the limit is {}", count, what, limit));
}

} // namespace

ModelGraph::ModelGraph(std::string file_bytes, std::string file_label)
    : bytes(std::move(file_bytes)), label(std::move(file_label)),
      is_tflite(bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3") {
  if (bytes.empty()) fail("the file is empty");
  refuse_lfs_pointer(bytes);
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(), deepest_nesting,
                                 most_tables);
  if (bytes.size() < 8 || !verifier.VerifyBuffer<schema::Model>(nullptr)) {
    const bool is_marked = is_tflite || (bytes.size() >= 8 && bytes.substr(4, 4) == "CIR0");
    fail(is_marked ? "the model is truncated or damaged, as it is when git or an editor converts its line endings"
                   : "this is no circle or TensorFlow Lite model, or it is truncated or damaged");
  }
  model = flatbuffers::GetRoot<schema::Model>(bytes.data());
  if (size_of(model->graphs()) == 0) fail("the model has no graph");
  main = model->graphs()->Get(0);
  require_at_most(size_of(main->tensors()), most_model_tensors, "tensors");
  require_at_most(size_of(main->operators()), most_operators, "operators");
  for (std::size_t i = 0; i < size_of(model->buffers()); ++i) buffer(i);
  for (std::size_t i = 0; i < size_of(main->tensors()); ++i) data_of(static_cast<std::int64_t>(i));
  inputs = indices(main->inputs(), 0);
  outputs = indices(main->outputs(), 0);
  read_operators();
}

Numbers ModelGraph::indices(const flatbuffers::Vector<std::int32_t>* list, std::int64_t least) const {
  require_at_most(size_of(list), most_operands, "inputs or outputs in one list");
  Numbers all = numbers_of(list);
  for (const std::int64_t index : all) {
    if (index < least || index >= static_cast<std::int64_t>(size_of(main->tensors())))
      fail(fmt::format("the model is damaged: it uses tensor {}, which it does not have", index));
  }
  return all;
}

void ModelGraph::read_operators() {
  producers.assign(size_of(main->tensors()), -1);
  for (std::size_t i = 0; i < size_of(main->operators()); ++i) {
    const schema::Operator* op = main->operators()->Get(i);
    if (op->code() >= size_of(model->codes())) fail(fmt::format("the model is damaged: operator {} has no code", i));
    // Old files have only the short code, and circle's own operators are negative in it.
    const schema::OperatorCode* code = model->codes()->Get(op->code());
    const bool is_long = code->long_code() >= 127 || code->short_code() == 0;
    operators.push_back(
        {is_long ? code->long_code() : code->short_code(), indices(op->inputs(), -1), indices(op->outputs(), 0), op});
    for (const std::int64_t output : operators.back().outputs) {
      if (producers[output] >= 0)
        fail(fmt::format("the model is damaged: two operators compute '{}'", name_of(output)));
      producers[output] = static_cast<int>(i);
    }
  }
}

std::span<const std::byte> ModelGraph::buffer(std::size_t index) const {
  if (index == 0 && size_of(model->buffers()) == 0) return {};
  if (index >= size_of(model->buffers())) fail(fmt::format("the model is damaged: it has no buffer {}", index));
  const schema::Buffer* own = model->buffers()->Get(index);
  if (own->offset() <= 1)
    return own->data() != nullptr ? std::as_bytes(std::span(own->data()->data(), own->data()->size()))
                                  : std::span<const std::byte>();
  if (own->offset() > bytes.size() || own->size() > bytes.size() - own->offset())
    fail(fmt::format("the model is truncated: buffer {} lies past its end", index));
  return std::as_bytes(std::span(bytes)).subspan(own->offset(), own->size());
}

std::string ModelGraph::name_of(std::int64_t index) const {
  const flatbuffers::String* own = tensor(index).name();
  const std::string name = own != nullptr ? printable(own->string_view()) : "";
  // These two names are reserved for a step and its checkpoints.
  return name.empty() || name == "learning_rate" || name == "__metadata__" ? fmt::format("{}tensor{}", name, index)
                                                                           : name;
}

Shape ModelGraph::shape_of(std::int64_t index) const {
  if (size_of(tensor(index).shape()) > most_model_rank)
    fail(fmt::format("'{}' has {} axes, and the limit is {}", name_of(index), size_of(tensor(index).shape()),
                     most_model_rank));
  const Numbers extents = numbers_of(tensor(index).shape());
  Shape shape(extents.begin(), extents.end());
  if (!shape.empty() && shape[0] == -1 && data_of(index).empty()) shape[0] = 1; // some writers leave the batch unknown
  if (std::ranges::any_of(shape, [](const Dim& dim) { return dim.capacity() < 1; }) ||
      element_count(shape) > most_example_elements)
    fail(fmt::format("'{}' has shape {}, but needs 1 to 2^28 elements", name_of(index), to_string(shape)));
  return shape;
}

DType ModelGraph::type_of(std::int64_t index) const {
  switch (tensor(index).type()) {
  case f32_type: return f32;
  case i32_type: return i32;
  case u8_type: return u8;
  case i64_type: return i64;
  case bool_type: return boolean;
  default: fail(fmt::format("'{}' is {}, which is not supported", name_of(index), type_text(tensor(index).type())));
  }
}

std::int8_t ModelGraph::activation_of(const Operator& op) const {
  const schema::Operator& table = *op.table;
  const auto of = [](const auto* options) { return options != nullptr ? options->activation() : std::int8_t{0}; };
  // An operator has one kind of options, so at most one of these is not 0.
  return std::max({of(table.options_as_Conv()), of(table.options_as_Depthwise()), of(table.options_as_TransposeConv()),
                   of(table.options_as_Dense()), of(table.options_as_Add()), of(table.options_as_Sub()),
                   of(table.options_as_Mul()), of(table.options_as_Div())});
}

void CopyBudget::spend(std::int64_t tensor) {
  const bool is_sparse = graph_.tensor(tensor).sparsity() != nullptr;
  if ((room_ -=
       std::max(std::ssize(graph_.data_of(tensor)), is_sparse ? element_count(graph_.shape_of(tensor)) / 4 : 0)) < 0)
    fail("its constants are used so often that they come to more than 16 times its size");
}

} // namespace halograd::detail
