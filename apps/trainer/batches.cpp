#include "apps/trainer/batches.h"

#include <map>
#include <utility>

#include <fmt/core.h>

#include "support/statistics.h"

namespace halograd::trainer {

using data::Dataset;

void print_to_stderr(const std::string& message) { fmt::print(stderr, "{}\n", message); }

halograd_status run_batch(runtime::Instance& instance, int entry, const Dataset::Batch& batch, void* const* outputs) {
  const halograd_status status = instance.run(entry, batch.inputs.data(), batch.extents(), outputs);
  return status == HALOGRAD_OK ? instance.wait() : status;
}

Batches::Batches(runtime::Instance& instance, int entry, const Dataset& data, std::string name, Notify notify,
                 Padding padding)
    : instance_(instance), entry_(entry), data_(data), name_(std::move(name)), notify_(std::move(notify)),
      padding_(padding),
      ranks_(instance.program().entries[entry].shard_range.bytes > 0 ? instance.program().ranks : 1) {}

halograd_status Batches::run_weighted(double weight, const std::function<halograd_status()>& batch) {
  const std::string prefix = std::string(instance_.program().entries[entry_].name) + ".";
  std::map<std::string, std::vector<float>> before;
  for (const halograd_stored_tensor& tensor : instance_.tensors()) {
    const std::string name = tensor.info.name;
    if (tensor.info.role != HALOGRAD_PROGRESS || !name.starts_with(prefix) || name.rfind(".total") != name.rfind('.'))
      continue;
    std::vector<float>& total = before[name] = std::vector<float>(runtime::byte_count(tensor.info) / sizeof(float));
    instance_.get(name, HALOGRAD_F32, total.data(), total.size());
  }
  const halograd_status status = batch();
  for (auto& [name, total] : before) {
    std::vector<float> after(total.size());
    instance_.get(name, HALOGRAD_F32, after.data(), after.size());
    for (std::size_t i = 0; i < total.size(); ++i) total[i] += static_cast<float>(weight * (after[i] - total[i]));
    instance_.set(name, HALOGRAD_F32, total.data(), total.size());
  }
  return status;
}

bool Batches::run(std::int64_t number, std::span<const std::int64_t> order, void* const* outputs, std::int64_t step) {
  const std::int64_t first = number * size();
  std::int64_t distinct = size(); // the rows after these repeat the first
  const auto example_at = [&](std::int64_t row) {
    const std::int64_t position = (first + (row < distinct ? row : 0)) % data_.examples();
    return order.empty() ? position : order[position];
  };
  std::int64_t rows = std::min(size(), data_.examples() - first);
  std::int64_t before = 0; // the rows of the ranks before this one
  Dataset::Batch batch;
  const auto attempt = [&] {
    before = ranks_ > 1 ? std::min(rows, instance_.rank() * data_.batch_size()) : 0;
    const std::int64_t own = std::min(rows - before, data_.batch_size());
    const bool is_in_order = order.empty() && distinct == size() && own > 0 && first + before + own <= data_.examples();
    std::vector<std::int64_t> examples(is_in_order ? 0 : own);
    for (std::int64_t i = 0; i < std::ssize(examples); ++i) examples[i] = example_at(before + i);
    batch = is_in_order ? data_.slice(first + before) : data_.gather(examples);
    const double start = now();
    const halograd_status status = run_batch(instance_, entry_, batch, outputs);
    seconds_ += now() - start;
    return status;
  };

  halograd_status status = attempt();
  // A failed check has changed nothing, so a short batch is tried again with padding. Any other cause fails again.
  if ((status == HALOGRAD_BAD_INDEX || status == HALOGRAD_NOT_FINITE) && !instance_.has_changed_tensors() &&
      rows < size()) {
    const std::int64_t missing = size() - std::exchange(rows, size());
    if (padding_ == Padding::Discounted) {
      distinct = 1;
      run_weighted(-static_cast<double>(missing) / static_cast<double>(size()), attempt);
      distinct = size() - missing;
    }
    status = attempt();
    if (status >= HALOGRAD_OK && instance_.rank() == 0 && !std::exchange(has_padded_, true))
      notify_(fmt::format("{}: the step needs full batches, so the last one repeats {} examples", name_, missing));
  }
  if (status >= HALOGRAD_OK) return status == HALOGRAD_OK;
  if (status == HALOGRAD_INCOMPATIBLE) throw Error(instance_.error()); // the ranks differ, whatever the data

  std::string place = step > 0 ? "" : fmt::format("the batch from example {}: ", example_at(0));
  if (status == HALOGRAD_BAD_INDEX && instance_.failed_row() >= 0 && instance_.failed_row() < rows)
    place = fmt::format("example {}: ", example_at(instance_.failed_row()));
  else if (const auto bad = data_.first_not_finite(batch))
    place = fmt::format("example {} has NaN or infinity in '{}': ", example_at(before + bad->first), bad->second);
  const std::string message =
      fmt::format("{}: {}{}{}", name_, place, step > 0 ? fmt::format("step {}: ", step) : "", instance_.error());
  if (status == HALOGRAD_NOT_FINITE) throw Diverged(message);
  throw Error(message);
}

} // namespace halograd::trainer
