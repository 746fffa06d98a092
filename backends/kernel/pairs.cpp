#include "backends/kernel/pairs.h"

#include <array>

namespace halograd::backend {
namespace {

/// Whether the kernel is a product in f32 that sums over enough points, and uses each factor's elements often enough,
/// to pay for rounding them.
bool is_large_product(const Kernel& kernel, double shortest_sum, double fewest_uses) {
  const std::vector<int> factors = kernel.factors();
  const auto is_reused = [&](int factor) {
    return kernel.points(kernel.spatial_axes() & ~kernel.values[factor].axes) >= fewest_uses;
  };
  return !factors.empty() && kernel.values[factors[0]].type == f32 &&
         kernel.points(kernel.reduced_axes()) >= shortest_sum && std::ranges::all_of(factors, is_reused);
}

bool is_worth_pairing(const Kernel& kernel) {
  if (!is_large_product(kernel, 64, 32)) return false;
  const int axis = kernel.rank() - 1;
  const Kernel::Axis& inner = kernel.axes[axis];
  const int guard = kernel.reductions[0].guard;
  const auto suits = [&](int factor) { return has_axis(kernel.values[factor].axes, axis); };
  return (inner.count < 0 ? inner.extent : inner.scale) % 2 == 0 &&
         (guard < 0 || !has_axis(kernel.values[guard].axes, axis)) && std::ranges::all_of(kernel.factors(), suits);
}

class Pairing {
public:
  explicit Pairing(const Kernel& old) : old_(old), axis_(old.rank() - 1), result_(old), ids_(old.values.size()) {
    result_.values.clear();
    result_.accesses.clear();
    result_.axes[axis_].extent /= 2;
    if (old.axes[axis_].count >= 0) result_.axes[axis_].scale /= 2;
  }

  Kernel run() {
    Kernel::Reduction& sum = result_.reductions[0];
    for (int id = 0; id < std::ssize(ids_); ++id) {
      const Kernel::Value& value = old_.values[id];
      if (id == old_.reductions[0].value) {
        const int a = add({ir::Op::Pair, u32, {ids_[value.args[0]][0], ids_[value.args[0]][1]}});
        const int b = add({ir::Op::Pair, u32, {ids_[value.args[1]][0], ids_[value.args[1]][1]}});
        sum.value = add({.op = ir::Op::PairDot, .type = f32, .args = {a, b}, .no_nan = value.no_nan});
        continue;
      }
      ids_[id][0] = copy(value, 0);
      ids_[id][1] = has_axis(value.axes, axis_) ? copy(value, 1) : ids_[id][0];
    }
    if (sum.guard >= 0) sum.guard = ids_[sum.guard][0];
    for (Kernel::Store& store : result_.stores)
      store = {copy_access(store.access, 0), ids_[store.value][0], store.is_watched};
    result_.note_dependence();
    return std::move(result_);
  }

private:
  int add(Kernel::Value value) {
    result_.values.push_back(std::move(value));
    return static_cast<int>(result_.values.size()) - 1;
  }

  int copy_access(int number, int parity) {
    Kernel::Access& access = result_.accesses.emplace_back(old_.accesses[number]);
    access.offset += parity * access.strides[axis_];
    access.strides[axis_] *= 2;
    for (Kernel::Access::Indirect& term : access.indirect) term.value = ids_[term.value][parity];
    return static_cast<int>(result_.accesses.size()) - 1;
  }

  /// The value at the first or the second step of a pair.
  int copy(Kernel::Value value, int parity) {
    for (int& arg : value.args) arg = ids_[arg][parity];
    if (value.access >= 0) value.access = copy_access(value.access, parity);
    const int id = add(value);
    if (value.axis != axis_) return id;
    const int twice = add({ir::Op::Add, i32, {id, id}});
    return parity == 0 ? twice : add({ir::Op::Add, i32, {twice, add({ir::Op::Const, i32, {}, {.integer = 1}})}});
  }

  const Kernel& old_;
  int axis_;
  Kernel result_;
  std::vector<std::array<int, 2>> ids_;
};

} // namespace

Kernel with_paired_factors(Kernel kernel) {
  return is_worth_pairing(kernel) ? Pairing(kernel).run() : std::move(kernel);
}

Kernel for_tensor_cores(Kernel kernel, Precision precision) {
  // The sides of one instruction's product are 16 and 8, over up to 16 points.
  if (is_large_product(kernel, 16, 16)) kernel.precision = precision;
  return kernel;
}

} // namespace halograd::backend
