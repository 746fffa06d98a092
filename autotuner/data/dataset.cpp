#include "autotuner/data/dataset.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include <fmt/format.h>

#include "backends/runtime/conversion.h"
#include "backends/runtime/safetensors.h"
#include "halograd/error.h"
#include "halograd/interpreter.h"

namespace halograd::tuning {
namespace {

using data::Coding;
using data::FileArray;

/// How much of a file is read in order before its pages are let go.
constexpr std::int64_t bytes_at_once = 16 << 20;

/// Values below this pass every index check that `input` takes part in, if it is used as it is. 0 if there is none.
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
  return limit != INT64_MAX ? limit : 0;
}

void labels_to_one_hot(const FileArray& array, std::int64_t first, std::int64_t count, std::int64_t classes,
                       float* out) {
  std::fill_n(out, count * classes, 0.0F);
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t label = 0;
    array.read(first + i, 1, i64, &label);
    if (label < 0 || label >= classes) {
      throw Error(fmt::format("{} holds the label {} at position {}, but the classes are 0 to {}", array.subject(),
                              label, first + i, classes - 1));
    }
    out[i * classes + label] = 1;
  }
}

void one_hot_to_labels(const FileArray& array, std::int64_t first, std::int64_t count, std::int64_t classes,
                       std::int32_t* out) {
  std::vector<float> row(classes);
  for (std::int64_t i = 0; i < count; ++i) {
    array.read((first + i) * classes, classes, f32, row.data());
    out[i] = static_cast<std::int32_t>(std::ranges::find(row, 1.0F) - row.begin());
    if (out[i] == classes || std::ranges::count(row, 0.0F) != classes - 1) {
      throw Error(fmt::format("{} is not one-hot in row {}, so it has no label there; the loss "
                              "categorical_crossentropy takes such rows",
                              array.subject(), first + i));
    }
  }
}

} // namespace

const std::byte* Dataset::Column::in_place(std::int64_t row) const {
  if (source.coding != Coding::Plain || divisor != 1 ||
      source.array.dtype != runtime::dtype_of(static_cast<halograd_type>(need.type)))
    return nullptr;
  const std::byte* const at = source.array.at(row * need.elements());
  return reinterpret_cast<std::uintptr_t>(at) % size_of(need.type) == 0 ? at : nullptr;
}

void Dataset::Column::convert(const FileArray& array, std::int64_t first, std::int64_t rows, std::byte* out) const {
  const std::int64_t each = need.elements() / (source.coding == Coding::LabelsToOneHot ? need.classes : 1);
  auto* const floats = reinterpret_cast<float*>(out);
  if (source.coding == Coding::LabelsToOneHot)
    return labels_to_one_hot(array, first * each, rows * each, need.classes, floats);
  if (source.coding == Coding::OneHotToLabels)
    return one_hot_to_labels(array, first * each, rows * each, need.classes, reinterpret_cast<std::int32_t*>(out));
  array.read(first * each, rows * each, need.type, out);
  if (divisor != 1) std::for_each_n(floats, rows * each, [by = divisor](float& value) { value /= by; });
}

void Dataset::Column::gather(std::int64_t first, std::span<const std::int64_t> rows) const {
  const FileArray& array = source.array;
  if (in_place(0) != nullptr) return array.copy_rows(first, rows, batch.data());
  // Starting a conversion costs more than a short row does. check_values has seen that none fails.
  unconverted.resize(rows.size() * (array.at(array.elements() / array.shape[0]) - array.at(0)));
  array.copy_rows(first, rows, reinterpret_cast<std::byte*>(unconverted.data()));
  convert({.dtype = array.dtype, .bytes = {unconverted}}, 0, std::ssize(rows), batch.data());
}

std::vector<data::Need> Dataset::needs_of(const ir::EntryPoint& entry) {
  std::vector<data::Need> needs;
  for (const ir::NodePtr& input : entry.inputs) {
    const data::Extents shape = capacities(input->shape);
    const bool is_batched = entry.is_batched(*input);
    needs.push_back({.name = input->name,
                     .type = input->type,
                     .example = {shape.begin() + (is_batched ? 1 : 0), shape.end()},
                     .is_batched = is_batched,
                     .classes = input->type == f32 ? 0 : id_limit(entry, input)});
  }
  return needs;
}

Dataset::Dataset(const ir::EntryPoint& entry, const std::vector<data::Need>& needs,
                 const std::vector<data::Binding>& bindings, float divisor)
    : examples_(std::max<std::int64_t>(entry.batch, 1)), batch_size_(examples_) {
  const FileArray* leader = nullptr;
  for (std::size_t i = 0; i < needs.size(); ++i) {
    Column& column =
        columns_.emplace_back(Column{needs[i], bindings[i], needs[i].type == f32 && !needs[i].is_target ? divisor : 1});
    column.batch = runtime::Pages(column.row_bytes() * (column.need.is_batched ? batch_size_ : 1));
    if (!column.need.is_batched) {
      column.convert(0, 1, column.batch.data());
      continue;
    }
    const FileArray& array = bindings[i].array;
    if (leader == nullptr) leader = &array;
    examples_ = leader->shape[0];
    if (array.shape[0] != examples_) {
      const bool is_beside = array.file == leader->file && !array.name.empty();
      const bool may_be_header = !is_beside && std::abs(array.shape[0] - examples_) == 1;
      throw Error(
          fmt::format("{} has {} examples, but {} has {}{}", leader->subject(), examples_,
                      is_beside ? fmt::format("'{}'", array.name) : array.file, array.shape[0],
                      may_be_header ? ". If a CSV file's first row is a header of numbers, give --header yes" : ""));
    }
    if (examples_ == 0) throw Error(fmt::format("{} has no examples", array.subject()));
  }
  for (const Column& column : columns_) check_values(column);
}

/// Now, and not after hours of training.
void Dataset::check_values(const Column& column) const {
  const FileArray& array = column.source.array;
  const bool always_fits = array.dtype == runtime::dtype_of(static_cast<halograd_type>(column.need.type)) ||
                           (column.need.type == f32 && array.dtype != "F64");
  if (!column.need.is_batched || (column.source.coding == Coding::Plain && always_fits)) return;
  const std::int64_t between = bytes_at_once / (batch_size_ * column.row_bytes()) + 1;
  for (std::int64_t first = 0; first < examples_; first += batch_size_) {
    column.convert(first, std::min(batch_size_, examples_ - first), column.batch.data());
    if (first / batch_size_ % between == 0) array.forget(bytes_at_once);
  }
}

Dataset Dataset::invent(const ir::EntryPoint& entry, std::int64_t batches, std::uint64_t seed) {
  const std::vector<data::Need> needs = needs_of(entry);
  std::vector<data::Binding> bindings;
  std::mt19937_64 random(seed);
  for (const data::Need& need : needs) {
    const std::int64_t rows = need.is_batched ? entry.batch * batches : 1;
    const std::int64_t limit = need.type == boolean ? 2 : need.classes > 0 ? need.classes : need.type == u8 ? 256 : 2;
    const bool is_real = need.type == f32;
    std::uniform_real_distribution<double> draw(is_real ? 0.01 : 0, is_real ? 0.99 : static_cast<double>(limit));
    const std::size_t size = size_of(need.type);
    const auto values = std::make_shared<runtime::Pages>(rows * need.elements() * size);
    for (std::size_t done = 0; done < values->size();) {
      std::vector<double> piece(std::min<std::size_t>(runtime::elements_per_piece, (values->size() - done) / size));
      std::generate(piece.begin(), piece.end(), [&] { return is_real ? draw(random) : std::floor(draw(random)); });
      std::memcpy(values->data() + done, Array::of(need.type, piece).bytes().data(), piece.size() * size);
      done += piece.size() * size;
    }
    bindings.push_back({{.dtype = runtime::dtype_of(static_cast<halograd_type>(need.type)),
                         .shape = {rows, need.elements()},
                         .bytes = {{reinterpret_cast<const char*>(values->data()), values->size()}, values}}});
  }
  return {entry, needs, bindings};
}

void Dataset::keep(std::int64_t first, std::int64_t count) {
  first_ += first;
  examples_ = count;
}

Dataset::Batch Dataset::slice(std::int64_t first) const {
  Batch batch{{}, std::min(batch_size_, examples_ - first)};
  for (const Column& column : columns_) {
    const std::byte* const in_place = column.need.is_batched ? column.in_place(first_ + first) : nullptr;
    batch.inputs.push_back(in_place != nullptr ? in_place : column.batch.data());
    if (!column.need.is_batched) continue;
    if (first * column.row_bytes() % bytes_at_once < batch_size_ * column.row_bytes())
      column.source.array.forget(bytes_at_once);
    if (in_place == nullptr) column.convert(first_ + first, batch.examples, column.batch.data());
  }
  return batch;
}

Dataset::Batch Dataset::gather(std::span<const std::int64_t> rows) const {
  Batch batch{{}, std::ssize(rows)};
  for (const Column& column : columns_) {
    batch.inputs.push_back(column.batch.data());
    if (!column.need.is_batched) continue;
    column.gather(first_, rows);
  }
  return batch;
}

std::optional<std::pair<std::int64_t, std::string>> Dataset::first_not_finite(const Batch& batch) const {
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    const data::Need& need = columns_[i].need;
    if (need.type != f32 || !need.is_batched) continue;
    const std::span values(static_cast<const float*>(batch.inputs[i]), batch.examples * need.elements());
    const auto found = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (found != values.end()) return std::pair((found - values.begin()) / need.elements(), need.name);
  }
  return std::nullopt;
}

std::vector<Dataset::Batch> Dataset::full_batches() {
  constexpr std::int64_t most_bytes = 256 << 20;
  std::int64_t batch_bytes = 1;
  for (const Column& column : columns_) batch_bytes += std::ssize(column.batch);
  const std::int64_t count = std::max<std::int64_t>(std::min(examples_ / batch_size_, most_bytes / batch_bytes), 1);
  std::vector<Batch> batches(count, {{}, batch_size_});
  for (const Column& column : columns_) {
    const std::byte* all = column.need.is_batched ? column.in_place(first_) : column.batch.data();
    if (column.need.is_batched && (all == nullptr || examples_ < batch_size_)) {
      std::byte* const own = kept_.emplace_back(count * column.batch.size()).data();
      for (std::int64_t row = 0; row < count * batch_size_; ++row)
        column.convert(first_ + row % examples_, 1, own + row * column.row_bytes());
      all = own;
    }
    for (std::int64_t i = 0; i < count; ++i)
      batches[i].inputs.push_back(all + (column.need.is_batched ? i * column.batch.size() : 0));
  }
  return batches;
}

} // namespace halograd::tuning
