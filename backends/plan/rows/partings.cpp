// Chooses the parts of a GPU's fusion group by a roofline. It has to be rough, since no kernel has a schedule yet.

#include <cmath>

#include "backends/kernel/parts.h"

#include "backends/plan/rows/rows.h"
#include "backends/target/gpu_model.h"

namespace halograd::backend {
namespace {

/// The cycles of one part.
struct PartCost {
  double busy = 0;  ///< for which it occupies a multiprocessor
  double alone = 0; ///< that it takes if nothing hides its waiting
};

double multiply_adds_a_cycle(const Kernel& kernel) { return kernel.precision == Precision::F32 ? 56 : 250; }

double instructions_in_part(const Kernel& kernel) {
  constexpr double indexing = 3;
  return (kernel.reductions.empty()
              ? 0
              : kernel.points_in_part(kernel.all_axes()) * (kernel.cost(kernel.inner_values()) + indexing)) +
         kernel.points_in_part(kernel.spatial_axes()) * (kernel.cost(kernel.outer_values()) + indexing);
}

/// Weighted by how slowly they come, against the second cache. The `warm` buffers have just been used for this part.
double bytes_in_part(const Kernel& kernel, const std::set<int>& warm) {
  constexpr double sector_bytes = 32;
  constexpr double cached_bytes = 8e6; // a larger tensor comes from the GPU's memory
  double total = 0;
  for (const Kernel::Access& access : kernel.accesses) {
    const Kernel::Buffer& buffer = kernel.buffers[access.buffer];
    const auto size = static_cast<double>(size_of(buffer.type));
    double bytes = size * std::min(kernel.points_in_part(kernel.axes_of(access)), static_cast<double>(buffer.elements));
    for (int axis = 0; axis < kernel.spatial && !buffer.is_on_chip; ++axis) {
      if (access.strides[axis] == 1 && kernel.axes[axis].part > 0)
        bytes *= std::max(sector_bytes / (size * static_cast<double>(kernel.axes[axis].part)), 1.0);
    }
    const bool is_cached = size * static_cast<double>(buffer.elements) <= cached_bytes ||
                           (warm.contains(access.buffer) && !buffer.written);
    total += bytes * (buffer.is_on_chip ? 0.25 : is_cached ? 1 : 3);
  }
  return total;
}

/// Two kinds of work overlap, though never wholly.
double overlapped(double a, double b) { return std::max(a, b) + 0.3 * std::min(a, b); }

/// The cycles of a product's arithmetic in one part, and its loads into tiles of at most 128 a side.
std::pair<double, double> product_work(const Kernel& kernel) {
  const double points = kernel.points_in_part(kernel.all_axes());
  // A thin tile spends its time on loads, and tensor cores work on at least 16 rows.
  double waste = 1;
  double loads = 0;
  for (const int factor : kernel.factors()) {
    const double uses = std::min(kernel.points_in_part(kernel.spatial_axes() & ~kernel.values[factor].axes), 128.0);
    waste += 12 / uses * (kernel.precision != Precision::F32 && uses < 16 ? 2 : 1);
    loads += points / uses;
  }
  const double ending = kernel.points_in_part(kernel.spatial_axes()) * kernel.cost(kernel.outer_values());
  return {points * waste / multiply_adds_a_cycle(kernel) + ending / 64, loads};
}

PartCost cost_of_part(const Kernel& kernel, double threads, const std::set<int>& warm = {}) {
  const double points = kernel.points_in_part(kernel.all_axes());
  const double moving = bytes_in_part(kernel, warm) / gpu_model::cache_bytes;
  if (kernel.factors().empty()) {
    constexpr double loads_in_flight = 8;
    constexpr double of_any_thread = 20; // instructions, even if it has no point
    const double instructions = instructions_in_part(kernel) + of_any_thread * threads;
    return {overlapped(instructions / 64, moving), gpu_model::load_latency * (1 + points / threads / loads_in_flight) +
                                                       2 * instructions / threads + threads / 8};
  }
  const auto [busy, loads] = product_work(kernel);
  return {overlapped(busy, moving), gpu_model::load_latency * (2 + loads / threads / 16) + busy * 128 / threads};
}

/// The bytes of each local tensor that a part can keep in shared memory: a stream's blocks first, and then the
/// smallest.
std::map<int, std::int64_t> on_chip_of(const Rows& rows, std::vector<Kernel> kernels, const Locals& local,
                                       std::int64_t room) {
  std::set<std::tuple<bool, std::int64_t, int>> wanted;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const std::vector<int>& storage = rows.members()[i].storage;
    for (int buffer = 0; buffer < std::ssize(storage); ++buffer) {
      const Kernel::Buffer& own = kernels[i].buffers[buffer];
      if (local.contains(storage[buffer]) && own.written && put_on_chip(kernels[i], buffer))
        wanted.emplace(!local.at(storage[buffer]), own.elements * size_of(own.type), storage[buffer]);
    }
  }
  std::map<int, std::int64_t> on_chip;
  for (const auto& [can_wait, bytes, storage] : wanted) {
    if ((room -= bytes) >= 0) on_chip[storage] = bytes;
  }
  return on_chip;
}

double cycles_of(const Rows& rows, const Parting& parting, const Locals& local, const runtime::DeviceInfo& device) {
  std::vector<Kernel> kernels = in_parts(rows, parting);
  const std::map<int, std::int64_t> on_chip = on_chip_of(rows, kernels, local, gpu_model::group_tensor_bytes(device));
  std::int64_t chip_bytes = 0;
  for (const auto& [storage, bytes] : on_chip) chip_bytes += bytes;
  PartCost total;
  std::set<int> used;
  bool has_product = false;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const Rows::Member& member = rows.members()[i];
    std::set<int> warm;
    for (int buffer = 0; buffer < std::ssize(member.storage); ++buffer) {
      kernels[i].buffers[buffer].is_on_chip = on_chip.contains(member.storage[buffer]);
      if (!used.insert(member.storage[buffer]).second) warm.insert(buffer);
    }
    const PartCost one = cost_of_part(kernels[i], parting.threads, warm);
    total.busy += one.busy * static_cast<double>(member.turns);
    total.alone += one.alone * static_cast<double>(member.turns);
    has_product |= !kernels[i].factors().empty();
  }
  // A stream exists to keep its blocks on the chip, so a parting that does not is the last resort.
  const auto is_lost = [&](const auto& one) { return one.second && !on_chip.contains(one.first); };
  if (std::ranges::any_of(local, is_lost)) total.busy *= 2;
  const double resident =
      std::clamp(static_cast<double>(device.unit_shared_bytes) / static_cast<double>(chip_bytes + 8192), 1.0,
                 (has_product ? 512.0 : 1024.0) / parting.threads);
  const double each = std::ceil(static_cast<double>(kernels[0].parts()) / device.units);
  return gpu_model::launch_cycles + overlapped(each * total.busy, std::ceil(each / std::floor(resident)) * total.alone);
}

/// More threads have fewer registers each, which products and kernels with many tensors need.
std::vector<int> block_sizes(const Rows& rows, const runtime::DeviceInfo& device) {
  const bool is_light = std::ranges::all_of(rows.members(), [](const Rows::Member& member) {
    return member.kernel.factors().empty() && member.kernel.buffers.size() <= 8;
  });
  const int most =
      std::min({is_light ? 512 : 256, device.block_threads, usual_gpu(device.isa == "cuda").block_threads});
  std::vector<int> sizes;
  for (int threads = static_cast<int>(std::bit_floor<unsigned>(std::min(most, 128))); threads <= most; threads *= 2)
    sizes.push_back(threads);
  return sizes;
}

} // namespace

std::int64_t Parting::rows() const {
  return std::reduce(parts.begin(), parts.end(), std::int64_t{1}, std::multiplies());
}

std::vector<Kernel> in_parts(const Rows& rows, const Parting& parting) {
  std::vector<Kernel> kernels;
  for (const Rows::Member& member : rows.members()) {
    Kernel& kernel = kernels.emplace_back(member.kernel);
    kernel.threads = parting.threads;
    std::int64_t step = 1;
    for (std::size_t row = member.axes.size(); row-- > 0;) {
      Kernel::Axis& axis = kernel.axes[member.axes[row]];
      if (parting.parts[row] == axis.extent) continue;
      axis.part = parting.parts[row];
      axis.step = step;
      step *= axis.parts();
    }
  }
  return kernels;
}

std::vector<Parting> partings_of(const Rows& rows, const Locals& local, const runtime::DeviceInfo& device) {
  constexpr std::int64_t most_rows = 1 << 14;
  const std::vector<std::int64_t> extents = rows.extents();
  // One axis is cut into runs. Of the others, a part has single positions, or all those of the later axes.
  std::set<std::vector<std::int64_t>> shapes;
  for (std::size_t row = 0; row < extents.size(); ++row) {
    for (std::int64_t length = 1; length < 2 * std::min(extents[row], most_rows); length *= 2) {
      std::vector<std::int64_t> parts(extents.size(), 1);
      parts[row] = std::min(length, extents[row]);
      shapes.insert(parts);
      std::copy(extents.begin() + static_cast<std::ptrdiff_t>(row) + 1, extents.end(),
                parts.begin() + static_cast<std::ptrdiff_t>(row) + 1);
      shapes.insert(parts);
    }
  }
  const std::int64_t all_rows = Parting{extents}.rows();
  std::vector<Parting> all;
  for (const std::vector<std::int64_t>& parts : shapes) {
    const std::int64_t own_rows = Parting{parts}.rows();
    if (own_rows > most_rows || all_rows / own_rows > INT32_MAX / 2) continue;
    for (const int threads : block_sizes(rows, device))
      all.push_back({parts, threads, cycles_of(rows, {parts, threads}, local, device)});
  }
  std::ranges::stable_sort(all, {}, &Parting::cycles);
  std::set<std::int64_t> seen;
  std::erase_if(all, [&](const Parting& one) { return !seen.insert(one.rows()).second; });
  return all;
}

double cycles_alone(const Kernel& kernel, const runtime::DeviceInfo& device) {
  const bool is_product = !kernel.factors().empty();
  const double threads = is_product ? 512 : 1024; // of a multiprocessor
  const PartCost all = cost_of_part(kernel, threads);
  // A product's tiles seldom divide evenly among the multiprocessors.
  const double busy = all.busy * (is_product ? 1.2 : 1) / device.units;
  return gpu_model::launch_cycles +
         overlapped(busy, gpu_model::load_latency * (is_product ? 5 : 2) + all.alone / device.units);
}

} // namespace halograd::backend
