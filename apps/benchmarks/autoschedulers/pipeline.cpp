#include "apps/benchmarks/autoschedulers/pipeline.h"

#include <algorithm>

#include "backends/codegen/arithmetic.h"
#include "backends/kernel/contraction.h"

namespace halograd::baseline {
namespace {

using backend::HExpr;
using backend::Kernel;
namespace hl = backend::hl;

Halide::Type in_memory(DType type) { return backend::halide_type(type == boolean ? u8 : type); }

/// A Func may have no free variables. The results are checked against ours.
HExpr without_opaque_zero(const HExpr& e) {
  return hl::substitute(backend::opaque_zero, hl::make_zero(Halide::UInt(32)), e);
}

class Translator {
public:
  Translator(const Kernel& kernel, const std::vector<void*>& buffers)
      : kernel_(kernel), buffers_(buffers), position_(kernel.rank()), values_(kernel.values.size()) {}

  Translation run() {
    for (int axis = kernel_.spatial - 1; axis >= 0; --axis) {
      position_[axis] = variables_.emplace_back();
      made_.extents.push_back(extent(axis));
    }
    Halide::Region reduced;
    for (int axis = kernel_.rank() - 1; axis >= kernel_.spatial; --axis) reduced.emplace_back(0, extent(axis));
    if (!reduced.empty()) {
      const Halide::RDom domain(reduced);
      for (int i = 0; i < domain.dimensions(); ++i) position_[kernel_.rank() - 1 - i] = domain[i];
    }
    for (const Kernel::Reduction& reduction : kernel_.reductions) add_reduction(reduction);
    std::vector<HExpr> stored;
    for (const Kernel::Store& store : kernel_.stores)
      stored.push_back(Halide::cast(in_memory(kernel_.values[store.value].type), value(store.value)));
    made_.result(variables_) = Halide::Tuple(stored);
    for (std::size_t i = 0; i < variables_.size(); ++i) made_.result.set_estimate(variables_[i], 0, made_.extents[i]);
    return std::move(made_);
  }

private:
  int extent(int axis) const { return static_cast<int>(kernel_.axes[axis].extent); }

  void add_reduction(const Kernel::Reduction& reduction) {
    const Kernel::Value& term = kernel_.values[reduction.value];
    const Halide::Func total;
    total(variables_) = without_opaque_zero(backend::constant(term.type, identity(reduction.reducer, term.type)));
    const HExpr running = total(variables_);
    // Halide's own sums and products, which an autoscheduler knows to be associative and LLVM may fuse.
    const bool sums = reduction.reducer == ir::Reducer::Sum;
    const auto factors = backend::summed_factors(reduction.reducer, term);
    HExpr next = factors.empty() ? value(reduction.value) : value(factors[0]) * value(factors[1]);
    if (reduction.guard >= 0) next = Halide::select(value(reduction.guard), next, hl::make_zero(next.type()));
    total(variables_) =
        sums ? running + next
             : without_opaque_zero(backend::operation(combiner(reduction.reducer), term.type, {running, next}));
    totals_.emplace_back(total(variables_));
  }

  HExpr value(int id) {
    if (!values_[id].defined()) values_[id] = compute(kernel_.values[id]);
    return values_[id];
  }

  HExpr compute(const Kernel::Value& v) {
    if (v.op == ir::Op::Const) return without_opaque_zero(backend::constant(v.type, v.constant));
    if (v.op == ir::Op::Index) return position_[v.axis];
    if (v.reduction >= 0) return totals_[v.reduction];
    if (v.access >= 0) {
      const HExpr element = read(kernel_.accesses[v.access]);
      return v.type == boolean ? element != 0 : element;
    }
    std::vector<HExpr> args;
    args.reserve(v.args.size());
    for (const int arg : v.args) args.push_back(value(arg));
    return without_opaque_zero(backend::operation(v.op, v.type, args));
  }

  /// Each read is of a view with a dimension for each of its terms, so that a scheduler sees what is reused.
  HExpr read(const Kernel::Access& access) {
    const Kernel::Buffer& buffer = kernel_.buffers[access.buffer];
    std::vector<std::pair<halide_dimension_t, HExpr>> terms;
    for (int axis = 0; axis < kernel_.rank(); ++axis) {
      if (access.strides[axis] != 0)
        terms.push_back({{0, extent(axis), static_cast<int>(access.strides[axis])}, position_[axis]});
    }
    for (const Kernel::Access::Indirect& term : access.indirect) {
      // The kernel has clamped these already. Halide needs some bounds too.
      const auto reach = static_cast<int>(buffer.elements / std::abs(term.stride));
      terms.push_back({{-reach, 2 * reach + 1, static_cast<int>(term.stride)},
                       Halide::unsafe_promise_clamped(Halide::cast<int>(value(term.value)), -reach, reach)});
    }
    std::ranges::stable_sort(terms, {}, [](const auto& term) { return std::abs(term.first.stride); });

    Halide::ImageParam image(in_memory(buffer.type), static_cast<int>(terms.size()));
    std::vector<halide_dimension_t> shape;
    std::vector<HExpr> at;
    std::int64_t first = access.offset;
    for (const auto& [dimension, index] : terms) {
      image.dim(static_cast<int>(at.size()))
          .set_bounds(dimension.min, dimension.extent)
          .set_stride(dimension.stride)
          .set_estimate(dimension.min, dimension.extent);
      first += std::int64_t{dimension.min} * dimension.stride;
      shape.push_back(dimension);
      at.push_back(index);
    }
    made_.parameters.push_back(image);
    made_.views.emplace_back(image.type(),
                             static_cast<std::byte*>(buffers_[access.buffer]) + first * size_of(buffer.type),
                             static_cast<int>(shape.size()), shape.data());
    return image(at);
  }

  const Kernel& kernel_;
  const std::vector<void*>& buffers_;
  std::vector<Halide::Var> variables_;
  std::vector<HExpr> position_;
  std::vector<HExpr> values_;
  std::vector<HExpr> totals_;
  Translation made_;
};

} // namespace

bool can_translate(const Kernel& kernel) {
  const auto is_direct = [&](const Kernel::Store& store) { return kernel.accesses[store.access].indirect.empty(); };
  return !kernel.scatters && !kernel.unique && kernel.spatial > 0 && std::ranges::all_of(kernel.stores, is_direct);
}

std::int64_t reach_of(const Kernel& kernel, int buffer) {
  std::int64_t farthest = 0;
  for (const Kernel::Access& access : kernel.accesses) {
    if (access.buffer != buffer) continue;
    std::int64_t reach = std::abs(access.offset) + std::ssize(access.indirect) * kernel.buffers[buffer].elements;
    for (int axis = 0; axis < kernel.rank(); ++axis) reach += std::abs(access.strides[axis]) * kernel.axes[axis].extent;
    farthest = std::max(farthest, reach);
  }
  return farthest;
}

Translation translate(const Kernel& kernel, const std::vector<void*>& buffers) {
  return Translator(kernel, buffers).run();
}

} // namespace halograd::baseline
