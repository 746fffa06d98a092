#include "autotuner/dataset.h"

#include <algorithm>
#include <cstring>
#include <random>

#include <fmt/format.h>

#include "backends/runtime/safetensors.h"
#include "halograd/interpreter.h"

namespace halograd::tuning {
namespace {

/// Values below this pass every index check that `input` takes part in, if it is used as it is.
std::int64_t id_limit(const ir::EntryPoint& entry, const ir::NodePtr& input) {
  const auto is_unique = [](const ir::NodePtr& node) { return node->kind == ir::Node::Kind::Unique; };
  const auto depends = [&](const std::vector<ir::NodePtr>& nodes) { return std::ranges::count(nodes, input) > 0; };
  std::int64_t limit = INT64_MAX;
  for (const ir::Check& check : entry.checks) {
    if (!check.position || check.limit->is_leaf() || !depends(ir::topological_order({check.position}))) continue;
    // A limit that a unique sets, by its count or its capacity, is not one on the ids that went in.
    const bool is_on_unique = std::ranges::any_of(ir::topological_order({check.limit}), is_unique) ||
                              std::ranges::any_of(ir::operands(*check.position), is_unique);
    if (!is_on_unique) limit = std::min(limit, ir::as_integer(check.limit->body).value_or(1));
  }
  return limit != INT64_MAX ? limit : input->type == u8 ? 256 : 2;
}

const runtime::SafetensorsFile::Tensor& matching_tensor(const runtime::SafetensorsFile& file,
                                                        const ir::EntryPoint& entry, const ir::Node& input) {
  const auto found = file.tensors.find(input.name);
  if (found == file.tensors.end()) {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : file.tensors) names.push_back(name);
    file.fail(fmt::format("it has no tensor for the input '{}'; it holds [{}]", input.name, fmt::join(names, ", ")));
  }
  std::vector<std::int64_t> needed = capacities(input.shape);
  std::string text = to_string(input.shape);
  const std::vector<std::int64_t>& shape = found->second.shape;
  if (entry.is_batched(input)) {
    text.replace(1, std::to_string(needed[0]).size(), "examples");
    if (!shape.empty()) needed[0] = shape[0];
  }
  if (shape != needed)
    file.fail(fmt::format("'{}' has shape {}, but the step needs {}", input.name, runtime::shape_text(shape), text));
  return found->second;
}

} // namespace

Dataset::Dataset(const ir::EntryPoint& entry, std::int64_t examples)
    : examples_(examples), batch_size_(std::max<std::int64_t>(entry.batch, 1)) {
  for (const ir::NodePtr& input : entry.inputs) {
    const std::int64_t bytes = element_count(input->shape) * size_of(input->type);
    const std::int64_t row = entry.is_batched(*input) ? bytes / entry.batch : 0;
    columns_.push_back({runtime::Pages(row > 0 ? row * examples : bytes), row, runtime::Pages(bytes)});
  }
}

Dataset Dataset::load(const std::filesystem::path& path, const ir::EntryPoint& entry) {
  const runtime::SafetensorsFile file(path);
  const runtime::SafetensorsFile::Tensor* leader = nullptr;
  for (const ir::NodePtr& input : entry.inputs) {
    const runtime::SafetensorsFile::Tensor& tensor = matching_tensor(file, entry, *input);
    file.read(tensor, 0, 0, static_cast<halograd_type>(input->type), nullptr); // an unknown type has no size to trust
    if (!entry.is_batched(*input)) continue;
    if (leader == nullptr) leader = &tensor;
    if (tensor.shape[0] != leader->shape[0]) {
      file.fail(fmt::format("'{}' has {} examples, but '{}' has {}", leader->name, leader->shape[0], tensor.name,
                            tensor.shape[0]));
    }
    if (tensor.shape[0] == 0) file.fail(fmt::format("'{}' has no examples", tensor.name));
  }
  Dataset data(entry, leader != nullptr ? leader->shape[0] : std::max<std::int64_t>(entry.batch, 1));
  for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
    const runtime::SafetensorsFile::Tensor& tensor = file.tensors.at(entry.inputs[i]->name);
    file.read(tensor, 0, runtime::element_count(tensor.shape), static_cast<halograd_type>(entry.inputs[i]->type),
              data.columns_[i].values.data());
  }
  return data;
}

Dataset Dataset::invent(const ir::EntryPoint& entry, std::int64_t batches, std::uint64_t seed) {
  Dataset data(entry, entry.batch > 0 ? entry.batch * batches : 1);
  std::mt19937_64 random(seed);
  for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
    const ir::NodePtr& input = entry.inputs[i];
    const runtime::Pages& values = data.columns_[i].values;
    const double limit = input->type == f32       ? 1
                         : input->type == boolean ? 2
                                                  : static_cast<double>(id_limit(entry, input));
    std::uniform_real_distribution<double> draw(input->type == f32 ? 0.01 : 0, limit * (input->type == f32 ? 0.99 : 1));
    const std::size_t size = size_of(input->type);
    for (std::size_t done = 0; done < values.size();) {
      std::vector<double> piece(std::min<std::size_t>(runtime::elements_per_piece, (values.size() - done) / size));
      std::generate(piece.begin(), piece.end(),
                    [&] { return input->type == f32 ? draw(random) : std::floor(draw(random)); });
      std::memcpy(values.data() + done, Array::of(input->type, piece).bytes().data(), piece.size() * size);
      done += piece.size() * size;
    }
  }
  return data;
}

Dataset::Batch Dataset::slice(std::int64_t first) const {
  Batch batch{{}, std::min(batch_size_, examples_ - first)};
  for (const Column& column : columns_) batch.inputs.push_back(column.values.data() + first * column.row_bytes);
  return batch;
}

Dataset::Batch Dataset::gather(std::span<const std::int64_t> rows) {
  Batch batch{{}, std::ssize(rows)};
  for (const Column& column : columns_) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::memcpy(column.gathered.data() + i * column.row_bytes, column.values.data() + rows[i] * column.row_bytes,
                  column.row_bytes);
    }
    batch.inputs.push_back(column.row_bytes > 0 ? column.gathered.data() : column.values.data());
  }
  return batch;
}

std::vector<Dataset::Batch> Dataset::full_batches() {
  std::vector<Batch> batches;
  for (std::int64_t first = 0; first + batch_size_ <= examples_; first += batch_size_) batches.push_back(slice(first));
  if (!batches.empty()) return batches;
  std::vector<std::int64_t> rows(batch_size_);
  for (std::int64_t i = 0; i < batch_size_; ++i) rows[i] = i % examples_;
  return {gather(rows)};
}

} // namespace halograd::tuning
