#include "backends/gpu/analysis.h"

#include <algorithm>
#include <ranges>

#include "backends/kernel/traits.h"
#include "halograd/error.h"

namespace halograd::backend::gpu {
namespace {

Product::Factor factor(const Kernel& kernel, int value, AxisSet own, const FusedAxes& reduced) {
  Product::Factor result{value, FusedAxes(kernel, own), false, false, false};
  const std::vector<const Kernel::Access*> reads = reads_among(kernel, kernel.needed_for({value}, false));
  if (reads.empty()) return result;
  const Kernel::Access& largest =
      **std::ranges::max_element(reads.rbegin(), reads.rend(), {},
                                 [&](const Kernel::Access* read) { return kernel.points(kernel.axes_of(*read)); });
  const std::vector<std::int64_t> steps = step_lengths(kernel, largest);
  const auto step = [&](const FusedAxes& b) { return steps[b.innermost()] > 0 ? steps[b.innermost()] : INT64_MAX; };
  result.along_reduction = step(reduced) < step(result.own);
  const FusedAxes& fast = result.along_reduction ? reduced : result.own;
  result.has_vectors = fast.has_vectors && is_vector_access(kernel, largest, fast.innermost());
  const int guard = kernel.reductions[0].guard;
  result.is_copied = kernel.values[value].access >= 0 && !kernel.buffers[largest.buffer].is_on_chip &&
                     (guard < 0 || !has_axis(kernel.values[guard].axes, fast.innermost()));
  return result;
}

std::optional<Product> product_of(const Kernel& kernel, const FusedAxes& reduced) {
  std::vector<int> factors = kernel.factors();
  if (factors.empty() || kernel.values[factors[0]].type != f32) return std::nullopt;
  const auto own = [&](int i) {
    return kernel.values[factors[i]].axes & ~kernel.values[factors[1 - i]].axes & kernel.spatial_axes();
  };
  // The columns get the later axis, along which the stores are closest.
  if (own(0) > own(1)) std::swap(factors[0], factors[1]);
  if (own(0) == 0) return std::nullopt;
  // A point is left out by zeroing both factors, since the product of one zero with NaN would not be 0.
  const int guard = kernel.reductions[0].guard;
  if (guard >= 0 && (kernel.values[guard].axes & (own(0) | own(1))) != 0) return std::nullopt;
  return Product{FusedAxes(kernel, kernel.spatial_axes() & ~own(0) & ~own(1)),
                 {factor(kernel, factors[0], own(0), reduced), factor(kernel, factors[1], own(1), reduced)}};
}

/// Adds the buffers for the partial results, and returns an access to each that runs over the outputs.
std::vector<Kernel::Access> add_partials(Kernel& kernel, int split, bool written) {
  std::vector<std::int64_t> strides(kernel.rank());
  std::int64_t outputs = 1;
  for (int axis = kernel.spatial - 1; axis >= 0; outputs *= kernel.axes[axis--].extent) strides[axis] = outputs;
  std::vector<Kernel::Access> accesses;
  for (const Kernel::Reduction& reduction : kernel.reductions) {
    accesses.push_back({static_cast<int>(kernel.buffers.size()), 0, strides});
    kernel.buffers.push_back({kernel.values[reduction.value].type, outputs * split, !written, written});
  }
  return accesses;
}

} // namespace

FusedAxes::FusedAxes(const Kernel& kernel, AxisSet set) {
  if (kernel.points(set) > 0x1p60) throw Error("a computation has more than 2^60 points");
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (!has_axis(set, axis)) continue;
    const Kernel::Axis& a = kernel.axes[axis];
    axes.push_back(axis);
    points *= a.extent_in_part();
    has_vectors =
        a.extent % vector_lanes == 0 && a.part % vector_lanes == 0 && (a.count < 0 || a.scale % vector_lanes == 0);
  }
}

bool is_vector_access(const Kernel& kernel, const Kernel::Access& access, int axis) {
  const auto is_aligned = [](std::int64_t elements) { return elements % vector_lanes == 0; };
  for (int other = 0; other < kernel.rank(); ++other) {
    if (other != axis && kernel.axes[other].extent > 1 && !is_aligned(access.strides[other])) return false;
  }
  const DType type = kernel.buffers[access.buffer].type;
  return size_of(type) <= 4 && type != boolean && kernel.is_contiguous(access, axis) && is_aligned(access.offset) &&
         std::ranges::all_of(access.indirect, is_aligned, &Kernel::Access::Indirect::stride);
}

std::vector<const Kernel::Access*> reads_among(const Kernel& kernel, const std::vector<int>& values) {
  std::vector<const Kernel::Access*> reads;
  for (const int id : values) {
    if (kernel.values[id].access >= 0) reads.push_back(&kernel.accesses[kernel.values[id].access]);
  }
  return reads;
}

KernelAnalysis::KernelAnalysis(const Kernel& kernel)
    : kernel(kernel), outputs(kernel, kernel.spatial_axes()), reduced(kernel, kernel.reduced_axes()),
      product(product_of(kernel, reduced)) {
  for (const Kernel::Reduction& reduction : kernel.reductions)
    result_bytes += static_cast<double>(size_of(kernel.values[reduction.value].type));
  has_uniform_rows =
      kernel.scatters && (kernel.indirect_axes(kernel.accesses[kernel.stores[0].access]) & kernel.spatial_axes()) == 0;
}

Kernel first_half(const Kernel& kernel, int split) {
  Kernel half = kernel;
  half.stores.clear();
  for (Kernel::Buffer& buffer : half.buffers) buffer.written = false;
  for (const Kernel::Access& access : add_partials(half, split, true)) {
    half.values.push_back({.op = ir::Op::Read,
                           .type = half.buffers[access.buffer].type,
                           .reduction = static_cast<int>(half.stores.size())});
    half.stores.push_back({static_cast<int>(half.accesses.size()), static_cast<int>(half.values.size()) - 1});
    half.accesses.push_back(access);
  }
  half.note_dependence();
  return half;
}

Kernel second_half(const Kernel& kernel, int split) {
  Kernel half = kernel;
  // The old reduced axes stay, with one point each, so that the values which use them need not be taken out.
  for (int axis = half.spatial; axis < half.rank(); ++axis) half.axes[axis] = {1};
  half.axes.push_back({split});
  for (Kernel::Access& access : half.accesses) access.strides.push_back(0);
  auto reduction = half.reductions.begin();
  for (Kernel::Access& access : add_partials(half, split, false)) {
    access.strides.back() = half.buffers[access.buffer].elements / split;
    *reduction = {reduction->reducer, static_cast<int>(half.values.size())};
    ++reduction;
    half.values.push_back({.op = ir::Op::Read,
                           .type = half.buffers[access.buffer].type,
                           .access = static_cast<int>(half.accesses.size())});
    half.accesses.push_back(access);
  }
  half.note_dependence();
  return half;
}

} // namespace halograd::backend::gpu
