#include "backends/kernel/parts.h"

#include <algorithm>
#include <map>

namespace halograd::backend {

bool can_split(const Kernel& kernel, int axis, std::int64_t inner) {
  const Kernel::Axis& whole = kernel.axes[axis];
  return kernel.rank() < 60 && (whole.count < 0 ? whole.extent : whole.scale) % inner == 0 &&
         std::ranges::count(kernel.values, axis, &Kernel::Value::axis) == 0;
}

void split_axis(Kernel& kernel, int axis, std::int64_t inner) {
  Kernel::Axis& outer = kernel.axes[axis];
  outer.extent /= inner;
  if (outer.count >= 0) outer.scale /= inner;
  kernel.axes.insert(kernel.axes.begin() + axis + 1, {inner});
  ++kernel.spatial;
  for (Kernel::Access& access : kernel.accesses)
    access.strides.insert(access.strides.begin() + axis, access.strides[axis] * inner);
  for (Kernel::Value& value : kernel.values) value.axis += value.axis > axis ? 1 : 0;
  kernel.note_dependence();
}

bool put_on_chip(Kernel& kernel, int buffer) {
  const auto first = std::ranges::find(kernel.accesses, buffer, &Kernel::Access::buffer);
  std::map<std::int64_t, Kernel::Axis, std::greater<>> cuts; // by their strides
  for (int axis = 0; axis < kernel.spatial && first != kernel.accesses.end(); ++axis) {
    if (kernel.axes[axis].part == 0) continue;
    const std::int64_t stride = first->strides[axis];
    if (stride <= 0 || kernel.buffers[buffer].elements % (stride * kernel.axes[axis].extent) != 0) return false;
    cuts[stride] = kernel.axes[axis];
  }
  const auto compact = [&](std::int64_t& elements) {
    for (const auto& [stride, axis] : cuts)
      elements = elements / (stride * axis.extent) * (stride * axis.part) + elements % (stride * axis.extent);
  };
  for (Kernel::Access& access : kernel.accesses) {
    if (access.buffer != buffer) continue;
    compact(access.offset);
    std::ranges::for_each(access.strides, compact);
    std::ranges::for_each(access.indirect, compact, &Kernel::Access::Indirect::stride);
  }
  compact(kernel.buffers[buffer].elements);
  return kernel.buffers[buffer].is_on_chip = true;
}

} // namespace halograd::backend
