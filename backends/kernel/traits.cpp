#include "backends/kernel/traits.h"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

namespace halograd::backend {
namespace {

constexpr int described_axes = 10;

/// Whether two axes of a read in the reduction reach the same elements, as an output and its window do.
bool has_window(const Kernel& kernel) {
  std::vector<bool> from_memory;
  for (const Kernel::Value& value : kernel.values) {
    from_memory.push_back(value.op == ir::Op::Read ||
                          std::ranges::any_of(value.args, [&](int a) { return from_memory[a]; }));
  }
  for (const int id : kernel.inner_values()) {
    if (kernel.values[id].access < 0) continue;
    const Kernel::Access& access = kernel.accesses[kernel.values[id].access];
    for (const auto& term : access.indirect) {
      if (!from_memory[term.value] && std::popcount(kernel.values[term.value].axes) > 1) return true;
    }
    for (int a = 0; a < kernel.spatial; ++a) {
      for (int b = kernel.spatial; b < kernel.rank(); ++b) {
        const auto first = static_cast<double>(std::abs(access.strides[a]));
        const auto second = static_cast<double>(std::abs(access.strides[b]));
        if (first < second * kernel.points(only(b)) && second < first * kernel.points(only(a))) return true;
      }
    }
  }
  return false;
}

double cost_of(const Kernel& kernel, std::vector<int> ids, bool reads) {
  std::erase_if(ids, [&](int id) { return (kernel.values[id].access >= 0) != reads; });
  return kernel.cost(ids);
}

} // namespace

std::vector<std::int64_t> step_lengths(const Kernel& kernel, const Kernel::Access& access) {
  std::vector<std::int64_t> lengths;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    std::int64_t length = std::abs(access.strides[axis]);
    for (const auto& term : access.indirect)
      length += has_axis(kernel.values[term.value].axes, axis) ? std::abs(term.stride) : 0;
    lengths.push_back(length);
  }
  return lengths;
}

int source_access(const Kernel& kernel, int value) {
  if (kernel.values[value].access >= 0) return kernel.values[value].access;
  int largest = -1;
  bool widens = false;
  for (const int id : kernel.needed_for({value}, false)) {
    const Kernel::Value& own = kernel.values[id];
    widens |= own.op == ir::Op::Pair ||
              (own.access >= 0 && own.type != boolean && own.type < f32 && own.axes == kernel.values[value].axes);
    const auto elements = [&](int access) { return kernel.buffers[kernel.accesses[access].buffer].elements; };
    if (own.access >= 0 && (largest < 0 || elements(own.access) > elements(largest))) largest = own.access;
  }
  return widens ? largest : -1;
}

int transposable_axis(const Kernel& kernel, int value) {
  const int access = source_access(kernel, value);
  for (int axis = kernel.spatial; access >= 0 && axis < kernel.rank(); ++axis) {
    const Kernel::Access& source = kernel.accesses[access];
    const bool is_paired = kernel.values[value].op == ir::Op::Pair && axis == kernel.rank() - 1;
    if (source.strides[axis] == (is_paired ? 2 : 1) && !has_axis(kernel.indirect_axes(source), axis)) return axis;
  }
  return -1;
}

std::string kernel_kind(const Kernel& kernel) {
  const std::vector<int> factors = kernel.factors();
  if (kernel.is_assigning_scatter && factors.empty()) return "patch";
  if (!kernel.is_assigning_scatter && !kernel.scatters && !kernel.unique && !kernel.lookups().empty())
    return kernel.reductions.empty() ? "lookup" : "bag";
  if (kernel.reductions.empty()) return kernel.type();
  if (has_window(kernel)) return factors.empty() ? "pooling" : "convolution";
  if (factors.empty()) return "reduction";
  const AxisSet shared = kernel.values[factors[0]].axes & kernel.values[factors[1]].axes;
  return (shared & kernel.spatial_axes()) != 0 ? "attention" : "matmul";
}

double bytes_moved(const Kernel& kernel) {
  std::vector<double> touched(kernel.buffers.size());
  for (const Kernel::Access& access : kernel.accesses) touched[access.buffer] += kernel.points(kernel.axes_of(access));
  double bytes = 0;
  for (std::size_t i = 0; i < touched.size(); ++i) {
    const Kernel::Buffer& buffer = kernel.buffers[i];
    bytes += std::min(touched[i], static_cast<double>(buffer.elements)) * static_cast<double>(size_of(buffer.type));
  }
  return bytes;
}

Traits kernel_traits(const Kernel& kernel) {
  const std::vector<int> inner = kernel.inner_values();
  const std::vector<int> outer = kernel.outer_values();
  const bool guarded = !kernel.reductions.empty() && kernel.reductions[0].guard >= 0;
  Traits traits = {{"work.flops", kernel.flops()},
                   {"work.bytes", bytes_moved(kernel)},
                   {"work.intensity", kernel.flops() / bytes_moved(kernel)},
                   {"work.outputs", kernel.points(kernel.spatial_axes())},
                   {"work.reduced", kernel.points(kernel.reduced_axes())},
                   {"work.axes", static_cast<double>(kernel.spatial)},
                   {"work.reduced_axes", static_cast<double>(kernel.rank() - kernel.spatial)},
                   {"ops.inner", cost_of(kernel, inner, false)},
                   {"ops.inner_reads", cost_of(kernel, inner, true)},
                   {"ops.outer", cost_of(kernel, outer, false)},
                   {"ops.outer_reads", cost_of(kernel, outer, true)},
                   {"ops.reductions", static_cast<double>(kernel.reductions.size())},
                   {"ops.stores", static_cast<double>(kernel.stores.size())},
                   {"ops.product", kernel.factors().empty() ? 0.0 : 1.0},
                   {"ops.guard", guarded ? 1.0 : 0.0}};
  traits.push_back({"work.serial", kernel.serial ? 1.0 : 0.0});
  // These are left out for a kernel of f32 alone.
  for (const auto& [name, type] : {std::pair("types.f64", f64), {"types.bf16", bf16}, {"types.f16", f16}}) {
    if (const auto count = std::ranges::count(kernel.buffers, type, &Kernel::Buffer::type); count > 0)
      traits.push_back({name, static_cast<double>(count)});
  }
  for (const int factor : kernel.factors()) {
    const int source = kernel.values[factor].access < 0 ? source_access(kernel, factor) : -1;
    if (source >= 0 && traits.back().name != "types.factor_bytes")
      traits.push_back(
          {"types.factor_bytes", static_cast<double>(size_of(kernel.buffers[kernel.accesses[source].buffer].type))});
  }
  if (std::ranges::count(kernel.values, ir::Op::PairDot, &Kernel::Value::op) > 0) traits.push_back({"ops.pair_dot", 1});
  for (int axis = 0; axis < std::min(kernel.rank(), described_axes); ++axis) {
    double contiguous = 0;
    double strided = 0;
    for (const Kernel::Access& access : kernel.accesses) {
      if (has_axis(kernel.axes_of(access), axis)) ++(kernel.is_contiguous(access, axis) ? contiguous : strided);
    }
    const auto add = [&](const char* name, double value) {
      traits.push_back({fmt::format("axis{}.{}", axis, name), value});
    };
    add(axis < kernel.spatial ? "extent" : "reduced", kernel.points(only(axis)));
    add("contiguous", contiguous);
    add("strided", strided);
  }
  return traits;
}

} // namespace halograd::backend
