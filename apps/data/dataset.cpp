#include "apps/data/dataset.h"

#include "backends/runtime/checkpoint/tensor_stream.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "halograd/error.h"

namespace halograd::data {
namespace {

/// How much of a file is read in order before its pages are released.
constexpr std::int64_t bytes_at_once = 16 << 20;

template <class Float>
void labels_to_one_hot(const FileArray& array, std::int64_t first, std::int64_t count, std::int64_t classes,
                       Float* out) {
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

InputSpec InputSpec::fitted_to(const Extents& shape) const {
  InputSpec fitted = *this;
  if (is_batched && shape.empty()) return fitted;
  const Extents given(shape.begin() + (is_batched ? 1 : 0), shape.end());
  const bool is_only = std::ranges::count(named, true, &NamedAxis::is_open) == 1;
  for (const NamedAxis& axis : named) {
    const std::int64_t others = elements() / example[axis.position];
    const std::int64_t extent = given.size() == example.size() ? given[axis.position]
                                : is_only                      ? runtime::element_count(given) / others
                                                               : 0;
    if (axis.is_open && extent > 0 && extent % axis.scale == 0) fitted.example[axis.position] = extent;
  }
  return fitted;
}

const std::byte* Dataset::Column::in_place(std::int64_t row) const {
  if (source.coding != Coding::Plain || divisor != 1 || source.array.dtype != spec.dtype()) return nullptr;
  const std::byte* const at = source.array.at(row * spec.elements());
  return reinterpret_cast<std::uintptr_t>(at) % size_of(spec.type) == 0 ? at : nullptr;
}

void Dataset::Column::convert(const FileArray& array, std::int64_t first, std::int64_t rows, std::byte* out) const {
  const std::int64_t each = spec.elements() / (source.coding == Coding::LabelsToOneHot ? spec.classes : 1);
  if (source.coding == Coding::OneHotToLabels)
    return one_hot_to_labels(array, first * each, rows * each, spec.classes, reinterpret_cast<std::int32_t*>(out));
  if (source.coding == Coding::Plain && divisor == 1) return array.read(first * each, rows * each, spec.type, out);
  // The other float types are worked out in f64, and converted afterwards.
  std::vector<double> wide(spec.type == f32 ? 0 : rows * spec.elements());
  const auto fill = [&](auto* values, DType type) {
    if (source.coding == Coding::LabelsToOneHot)
      return labels_to_one_hot(array, first * each, rows * each, spec.classes, values);
    array.read(first * each, rows * each, type, values);
    std::for_each_n(values, rows * each, [by = divisor](auto& value) { value /= by; });
  };
  if (spec.type == f32) return fill(reinterpret_cast<float*>(out), f32);
  fill(wide.data(), f64);
  runtime::convert_for(spec.name.c_str(), HALOGRAD_F64, reinterpret_cast<const std::byte*>(wide.data()),
                       std::ssize(wide), static_cast<halograd_type>(spec.type), out);
}

void Dataset::Column::gather(std::int64_t first, std::span<const std::int64_t> rows) const {
  const FileArray& array = source.array;
  if (in_place(0) != nullptr) return array.copy_rows(first, rows, batch.data());
  // Starting a conversion costs more than a short row does. check_values has seen that none fails.
  unconverted.resize(rows.size() * (array.at(array.elements() / array.shape[0]) - array.at(0)));
  array.copy_rows(first, rows, reinterpret_cast<std::byte*>(unconverted.data()));
  convert({.dtype = array.dtype, .bytes = {unconverted}}, 0, std::ssize(rows), batch.data());
}

Dataset::Dataset(std::int64_t batch_size, const std::vector<InputSpec>& specs, const std::vector<Binding>& bindings,
                 float divisor, Extents lengths)
    : examples_(std::max<std::int64_t>(batch_size, 1)), batch_size_(examples_), lengths_(std::move(lengths)) {
  const FileArray* leader = nullptr;
  std::map<int, std::string> length_sources;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    Column& column = columns_.emplace_back(Column{specs[i].fitted_to(bindings[i].array.shape), bindings[i],
                                                  is_float(specs[i].type) && !specs[i].is_target ? divisor : 1});
    take_lengths(column.spec, bindings[i].array, length_sources);
    column.batch = runtime::Pages(column.spec.bytes() * (column.spec.is_batched ? batch_size_ : 1));
    if (!column.spec.is_batched) {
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

/// `sources` names the first array that gave each axis its length.
void Dataset::take_lengths(const InputSpec& spec, const FileArray& array, std::map<int, std::string>& sources) {
  for (const InputSpec::NamedAxis& axis : spec.named) {
    const std::int64_t length = spec.example[axis.position] / axis.scale;
    const auto [source, is_first] = sources.emplace(
        axis.number, array.name.empty() ? array.file : fmt::format("'{}' of {}", array.name, array.file));
    const std::string found = fmt::format("{} has a length of {} on the axis '{}'", array.subject(), length, axis.name);
    if (length > axis.capacity) throw Error(fmt::format("{}, and the step takes up to {}", found, axis.capacity));
    if (!is_first && length != lengths_[axis.number])
      throw Error(fmt::format("{}, but {} has {}", found, source->second, lengths_[axis.number]));
    lengths_[axis.number] = length;
  }
}

/// A value that does not fit its input should fail now, and not after hours of training.
void Dataset::check_values(const Column& column) const {
  const FileArray& array = column.source.array;
  const bool always_fits = array.dtype == column.spec.dtype() || column.spec.type == f64 ||
                           (column.spec.type == f32 && array.dtype != "F64");
  if (!column.spec.is_batched || (column.source.coding == Coding::Plain && always_fits)) return;
  const std::int64_t between = bytes_at_once / (batch_size_ * column.spec.bytes()) + 1;
  for (std::int64_t first = 0; first < examples_; first += batch_size_) {
    column.convert(first, std::min(batch_size_, examples_ - first), column.batch.data());
    if (first / batch_size_ % between == 0) array.forget(bytes_at_once);
  }
}

Dataset Dataset::of_arrays(const halograd_entry& entry, const std::vector<FileArray>& arrays, float divisor) {
  std::vector<InputSpec> specs;
  std::vector<Binding> bindings;
  for (const halograd_port& port : std::span(entry.inputs, entry.input_count)) {
    const halograd_tensor_info& info = port.info;
    const FileArray& array = arrays.at(specs.size());
    InputSpec& spec = specs.emplace_back(InputSpec{info.name,
                                                   static_cast<DType>(info.type),
                                                   {info.shape + info.batched, info.shape + info.rank},
                                                   info.batched != 0});
    for (int axis = 0; axis < info.rank; ++axis) {
      if (port.lengths[axis] < 0) continue;
      const halograd_length& named = entry.lengths[port.lengths[axis]];
      spec.named.push_back({axis - info.batched, static_cast<int>(port.lengths[axis]), named.name,
                            info.shape[axis] / named.capacity, named.capacity, true});
    }
    if (array.elements() != spec.fitted_to(array.shape).elements() * (spec.is_batched ? array.shape.at(0) : 1)) {
      throw Error(fmt::format("{} has shape {}, but '{}' takes examples of shape {}", array.subject(),
                              runtime::shape_text(array.shape), spec.name, runtime::shape_text(spec.example)));
    }
    bindings.push_back({array});
  }
  Extents lengths;
  for (const halograd_length& axis : std::span(entry.lengths, entry.length_count)) lengths.push_back(axis.capacity);
  return {entry.batch, specs, bindings, divisor, lengths};
}

void Dataset::keep(std::int64_t first, std::int64_t count) {
  first_ += first;
  examples_ = count;
}

Dataset::Batch Dataset::slice(std::int64_t first) const {
  Batch batch{{}, std::min(batch_size_, examples_ - first), lengths_};
  for (const Column& column : columns_) {
    const std::byte* const in_place = column.spec.is_batched ? column.in_place(first_ + first) : nullptr;
    batch.inputs.push_back(in_place != nullptr ? in_place : column.batch.data());
    if (!column.spec.is_batched) continue;
    if (first * column.spec.bytes() % bytes_at_once < batch_size_ * column.spec.bytes())
      column.source.array.forget(bytes_at_once);
    if (in_place == nullptr) column.convert(first_ + first, batch.examples, column.batch.data());
  }
  return batch;
}

Dataset::Batch Dataset::gather(std::span<const std::int64_t> rows) const {
  Batch batch{{}, std::ssize(rows), lengths_};
  for (const Column& column : columns_) {
    batch.inputs.push_back(column.batch.data());
    if (column.spec.is_batched) column.gather(first_, rows);
  }
  return batch;
}

std::optional<std::pair<std::int64_t, std::string>> Dataset::first_not_finite(const Batch& batch) const {
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    const InputSpec& spec = columns_[i].spec;
    if (!is_float(spec.type) || !spec.is_batched) continue;
    const std::int64_t count = batch.examples * spec.elements();
    const std::int64_t finite = runtime::finite_run(static_cast<halograd_type>(spec.type),
                                                    static_cast<const std::byte*>(batch.inputs[i]), count);
    if (finite < count) return std::pair(finite / spec.elements(), spec.name);
  }
  return std::nullopt;
}

std::vector<Dataset::Batch> Dataset::full_batches() {
  constexpr std::int64_t most_bytes = 256 << 20;
  std::int64_t batch_bytes = 1;
  for (const Column& column : columns_) batch_bytes += std::ssize(column.batch);
  const std::int64_t count = std::max<std::int64_t>(std::min(examples_ / batch_size_, most_bytes / batch_bytes), 1);
  std::vector<Batch> batches(count, {{}, batch_size_, lengths_});
  for (const Column& column : columns_) {
    const std::byte* all = column.spec.is_batched ? column.in_place(first_) : column.batch.data();
    if (column.spec.is_batched && (all == nullptr || examples_ < batch_size_)) {
      std::byte* const own = kept_.emplace_back(count * column.batch.size()).data();
      for (std::int64_t row = 0; row < count * batch_size_; ++row)
        column.convert(first_ + row % examples_, 1, own + row * column.spec.bytes());
      all = own;
    }
    for (std::int64_t i = 0; i < count; ++i)
      batches[i].inputs.push_back(all + (column.spec.is_batched ? i * column.batch.size() : 0));
  }
  return batches;
}

} // namespace halograd::data
