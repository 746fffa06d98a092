// An exporter that folds a Transpose stores a tied matrix twice. This makes it one weight again.

#include "dsl/import/onnx/model.h"

namespace halograd::onnx {
namespace {

bool is_stored_matrix(const ValueInfo& value) {
  return value.origin == ValueInfo::Origin::Initializer && value.stored && value.stored->is_float() &&
         value.stored->shape.size() == 2 && value.stored->shape[0] > 1 && value.stored->shape[1] > 1;
}

bool is_transposed_copy(const Stored& copy, const Stored& table) {
  if (copy.code != table.code || copy.shape != Numbers{table.shape[1], table.shape[0]} ||
      copy.floats(1) != table.floats(1))
    return false;
  const std::vector<float> values = transposed(table.floats(), table.shape[0]);
  const detail::Contents contents(values, 1);
  return !contents.is_uniform() && !contents.is_mask && values == copy.floats();
}

} // namespace

std::vector<float> transposed(const std::vector<float>& matrix, std::int64_t rows) {
  constexpr std::int64_t band = 16; // rows at a time, so that whole cache lines are written
  const std::int64_t columns = std::ssize(matrix) / rows;
  std::vector<float> result(matrix.size());
  for (std::int64_t first = 0; first < rows; first += band) {
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = first; row < std::min(first + band, rows); ++row)
        result[column * rows + row] = matrix[row * columns + column];
    }
  }
  return result;
}

void tie_transposed_tables(Model& model) {
  constexpr std::size_t most_tables = 16; // of one shape, which bounds the comparisons
  const auto matrix_at = [&](const Node& node, std::size_t input) {
    return input < node.inputs.size() && node.inputs[input] >= 0 && is_stored_matrix(model.values[node.inputs[input]])
               ? node.inputs[input]
               : -1;
  };
  std::map<Numbers, std::set<int>> tables;
  std::set<int> factors;
  for (const Node& node : model.main.nodes) {
    if (const int table = node.is({"Gather", "GatherND"}) ? matrix_at(node, 0) : -1; table >= 0) {
      std::set<int>& alike = tables[model.values[table].stored->shape];
      if (alike.size() < most_tables) alike.insert(table);
    }
    if (node.is({"MatMul", "Gemm"}) && matrix_at(node, 1) >= 0) factors.insert(node.inputs[1]);
  }
  for (const auto& [shape, alike] : tables) {
    for (const int table : alike) factors.erase(table);
  }
  std::vector<Node> added;
  for (const int factor : factors) {
    ValueInfo& copy = model.values[factor];
    for (const int table : tables[{copy.stored->shape[1], copy.stored->shape[0]}]) {
      if (!is_transposed_copy(*copy.stored, *model.values[table].stored)) continue;
      model.transposed_copies[copy.stored->place] = table;
      copy = {.name = copy.name};
      added.push_back({.type = "Transpose", .opset = operators::newest_opset, .inputs = {table}, .outputs = {factor}});
      break;
    }
  }
  model.main.nodes.insert(model.main.nodes.begin(), added.begin(), added.end());
}

} // namespace halograd::onnx
