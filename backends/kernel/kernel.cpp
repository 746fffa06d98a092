#include "backends/kernel/kernel.h"

#include <algorithm>

#include <fmt/format.h>

#include "backends/kernel/contraction.h"

namespace halograd::backend {
namespace {

std::vector<int> stored_values(const Kernel& kernel) {
  std::vector<int> roots;
  for (const Kernel::Store& store : kernel.stores) {
    roots.push_back(store.value);
    for (const auto& term : kernel.accesses[store.access].indirect) roots.push_back(term.value);
  }
  if (kernel.unique) roots.push_back(kernel.unique->guard);
  return kernel.needed_for(roots);
}

/// Whether the access's longest step is taken by an id in memory, and no index waits for a reduction.
bool takes_row_by_id(const Kernel& kernel, const Kernel::Access& access) {
  std::int64_t by_id = 0;
  std::int64_t other = 0;
  for (const std::int64_t stride : access.strides) other = std::max(other, std::abs(stride));
  for (const auto& term : access.indirect) {
    const std::vector<int> needed = kernel.needed_for({term.value});
    if (std::ranges::any_of(needed, [&](int id) { return kernel.values[id].reduction >= 0; })) return false;
    if (kernel.values[term.value].axes == 0) continue; // such as a loop's step
    const bool is_id = std::ranges::any_of(needed, [&](int id) { return kernel.values[id].access >= 0; });
    std::int64_t& longest = is_id ? by_id : other;
    longest = std::max(longest, std::abs(term.stride));
  }
  return by_id > other;
}

std::string access_text(const Kernel::Access& access) {
  std::string text = fmt::format("b{}[{}", access.buffer, access.offset);
  for (std::size_t axis = 0; axis < access.strides.size(); ++axis) {
    if (access.strides[axis] != 0) text += fmt::format(" + {}*i{}", access.strides[axis], axis);
  }
  for (const auto& term : access.indirect) text += fmt::format(" + {}*v{}", term.stride, term.value);
  return text + "]";
}

std::string value_text(const Kernel& kernel, const Kernel::Value& value) {
  if (value.axis >= 0) return fmt::format("i{}", value.axis);
  if (value.access >= 0) return access_text(kernel.accesses[value.access]);
  if (value.reduction >= 0) return fmt::format("r{}", value.reduction);
  if (value.op != ir::Op::Const) return fmt::format("{}(v{})", ir::info(value.op).name, fmt::join(value.args, ", v"));
  if (value.type == f64) return fmt::format("{}", value.constant.real);
  return is_float(value.type) ? fmt::format("{}", static_cast<float>(value.constant.real))
                              : fmt::format("{}", value.constant.integer);
}

} // namespace

double Kernel::points(AxisSet set) const {
  double count = 1;
  for (int axis = 0; axis < rank(); ++axis) count *= has_axis(set, axis) ? static_cast<double>(axes[axis].extent) : 1;
  return count;
}

double Kernel::points_in_part(AxisSet set) const {
  double count = 1;
  for (int axis = 0; axis < rank(); ++axis)
    count *= has_axis(set, axis) ? static_cast<double>(axes[axis].extent_in_part()) : 1;
  return count;
}

std::int64_t Kernel::parts() const {
  std::int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.parts();
  return count;
}

AxisSet Kernel::indirect_axes(const Access& access) const {
  AxisSet set = 0;
  for (const auto& term : access.indirect) set |= values[term.value].axes;
  return set;
}

AxisSet Kernel::axes_of(const Access& access) const {
  AxisSet set = indirect_axes(access);
  for (int axis = 0; axis < rank(); ++axis) set |= access.strides[axis] != 0 ? only(axis) : 0;
  return set;
}

void Kernel::note_dependence() {
  for (Value& value : values) {
    value.axes = value.reduction >= 0 ? spatial_axes() : only(value.axis);
    if (value.access >= 0) value.axes = axes_of(accesses[value.access]);
    for (const int arg : value.args) value.axes |= values[arg].axes;
  }
}

std::vector<int> Kernel::needed_for(const std::vector<int>& roots, bool with_indices) const {
  std::vector<bool> needed(values.size(), false);
  for (const int root : roots) needed[root] = true;
  std::vector<int> result;
  for (int id = static_cast<int>(needed.size()) - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    const Value& value = values[id];
    result.push_back(id);
    for (const int arg : value.args) needed[arg] = true;
    if (value.access < 0 || !with_indices) continue;
    for (const auto& term : accesses[value.access].indirect) needed[term.value] = true;
  }
  return {result.rbegin(), result.rend()};
}

double Kernel::cost(const std::vector<int>& ids) const {
  double total = 0;
  for (const int id : ids) total += ir::info(values[id].op).cost;
  return total;
}

std::vector<int> Kernel::inner_values() const {
  if (scatters || unique) return stored_values(*this);
  std::vector<int> roots;
  for (const Reduction& reduction : reductions) {
    roots.push_back(reduction.value);
    if (reduction.guard >= 0) roots.push_back(reduction.guard);
  }
  return needed_for(roots);
}

std::vector<int> Kernel::outer_values() const { return scatters || unique ? std::vector<int>() : stored_values(*this); }

std::vector<int> Kernel::factors() const {
  if (reductions.size() != 1) return {};
  const std::vector<int> both = summed_factors(reductions[0].reducer, values[reductions[0].value]);
  const AxisSet shared = both.empty() ? 0 : values[both[0]].axes & values[both[1]].axes;
  return (shared & reduced_axes()) != 0 && (shared & spatial_axes()) != spatial_axes() ? both : std::vector<int>();
}

std::vector<int> Kernel::watched_values() const {
  std::vector<bool> watched(values.size());
  for (const Store& store : stores) watched[store.value] = watched[store.value] || store.is_watched;
  std::vector<bool> implied(values.size());
  std::vector<int> found;
  for (int id = static_cast<int>(values.size()) - 1; id >= 0; --id) {
    if (watched[id] && !implied[id]) found.push_back(id);
    if (!watched[id] && !implied[id]) continue;
    // These operations have no finite result unless their first argument is finite, and most need both.
    const Value& v = values[id];
    const bool needs_both = v.op == ir::Op::Add || v.op == ir::Op::Sub || (v.op == ir::Op::Mul && !v.no_nan);
    if (needs_both || v.op == ir::Op::Neg || v.op == ir::Op::Mul || v.op == ir::Op::Div) implied[v.args[0]] = true;
    if (needs_both) implied[v.args[1]] = true;
  }
  return found;
}

std::vector<int> Kernel::lookups() const {
  constexpr std::int64_t large_table = 2 << 20; // bytes
  std::vector<int> found;
  const auto consider = [&](int number) {
    const Buffer& buffer = buffers[accesses[number].buffer];
    if (buffer.elements * size_of(buffer.type) >= large_table && takes_row_by_id(*this, accesses[number]))
      found.push_back(number);
  };
  for (const Value& value : values) {
    if (value.access >= 0) consider(value.access);
  }
  if (scatters) consider(stores[0].access);
  return found;
}

std::string Kernel::type() const {
  if (unique) return "unique";
  if (is_assigning_scatter && factors().empty()) return "patch";
  if (scatters) return "scatter";
  if (!factors().empty()) return "contraction";
  if (!reductions.empty()) return "reduction";
  return axes.empty() ? "scalar" : "map";
}

std::string Kernel::shape_text() const {
  std::string text = spatial == 0 ? "1" : "";
  for (int axis = 0; axis < rank(); ++axis)
    text += fmt::format("{}{}", axis == spatial ? " over " : axis > 0 ? "x" : "", axes[axis].extent);
  return text;
}

double Kernel::flops() const {
  const auto count = [&](const std::vector<int>& ids) {
    double total = 0;
    for (const int id : ids)
      total += is_float(values[id].type) && !values[id].args.empty() ? points(values[id].axes) : 0;
    return total;
  };
  return count(inner_values()) + count(outer_values()) +
         static_cast<double>(reductions.size() + (scatters ? 1 : 0)) * points(all_axes());
}

std::string Kernel::text() const {
  std::string text = serial ? "serial\n" : "";
  if (threads > 0) text += fmt::format("threads {}\n", threads);
  if (precision != Precision::F32) text += fmt::format("factors in {}\n", name_of(precision));
  for (int i = 0; i < rank(); ++i) {
    text += fmt::format("{} i{} < {}", i < spatial ? "for" : "reduce", i, axes[i].extent);
    if (axes[i].part > 0) text += fmt::format(", in parts of {} every {}", axes[i].part, axes[i].step);
    text += axes[i].count >= 0 ? fmt::format(", live {}*b{}\n", axes[i].scale, axes[i].count) : "\n";
  }
  for (std::size_t i = 0; i < buffers.size(); ++i)
    text += fmt::format("b{}: {}[{}]\n", i, to_string(buffers[i].type), buffers[i].elements);
  for (std::size_t i = 0; i < values.size(); ++i)
    text += fmt::format("v{}: {} = {}\n", i, to_string(values[i].type), value_text(*this, values[i]));
  for (std::size_t i = 0; i < reductions.size(); ++i) {
    const Reduction& r = reductions[i];
    text += fmt::format("r{} = {} of v{}{}\n", i, to_string(r.reducer), r.value,
                        r.guard >= 0 ? fmt::format(" where v{}", r.guard) : "");
  }
  if (unique)
    text += fmt::format("unique where v{}, from {} to {}\n", unique->guard, unique->range.low, unique->range.high);
  const char* const how = scatters ? "+=" : is_assigning_scatter ? ":=" : "=";
  for (const Store& store : stores)
    text += fmt::format("{} {} v{}\n", access_text(accesses[store.access]), how, store.value);
  return text;
}

std::string Kernel::identity() const {
  std::string all = text();
  for (std::size_t i = 0; i < values.size(); ++i) all += values[i].no_nan ? fmt::format("v{} keeps zeros\n", i) : "";
  for (const int id : watched_values()) all += fmt::format("v{} is watched\n", id);
  return all;
}

} // namespace halograd::backend
