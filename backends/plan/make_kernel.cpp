#include "backends/plan/make_kernel.h"

#include "backends/plan/narrow_weights.h"

#include "backends/kernel/contraction.h"
#include "backends/kernel/traits.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::NodePtr;
using ir::Op;

class Builder {
public:
  Builder(const Group& group, const Surroundings& around)
      : group_(group), around_(around), axes_(group.axes), reduced_(group.reduced) {
    kernel().serial = around.is_serial;
    for (const Cut& cut : around.cuts) {
      const Expr part = cut.dim == Dim(1) ? ir::make_number(i32, 0) : ir::open_index(cut.dim);
      replaced_.push_back(cut.axis);
      replacements_.push_back(cut.start + part);
      for (Indices* list : {&axes_, &reduced_}) {
        const int position = ir::position_of(*list, cut.axis);
        if (position < std::ssize(*list))
          *list = cut.dim == Dim(1) ? without(*list, position) : with(*list, position, part);
      }
      if (ir::same(cut.axis, group.column) && ir::contains(group.axes, cut.axis))
        is_live_ = group.column < Expr(cut.dim);
    }
  }

  BoundKernel build() {
    const std::vector<Expr> expressions = in_storage_terms();
    kernel().spatial = static_cast<int>(axes_.size());
    kernel().scatters = group_.scatters;
    kernel().is_assigning_scatter =
        std::ranges::any_of(group_.stores, [](const Group::Store& s) { return s.node->is_assigning_scatter(); });
    axes_.insert(axes_.end(), reduced_.begin(), reduced_.end());
    if (axes_.size() > 60) throw Error("a computation has more than 60 axes");
    for (const Expr& axis : axes_) {
      const Dim& dim = axis->dim;
      kernel().axes.push_back({dim.capacity(), dim.is_counted() ? buffer(dim.count(), false) : -1, dim.scale()});
    }
    auto next = expressions.begin();
    for (const Group::Reduction& reduction : group_.reductions) {
      const ReducedTerm body(reduction.node->reducer, *next++);
      const int guard = body.guard.defined() ? value(body.guard) : -1;
      kernel().reductions.push_back({reduction.node->reducer, value(body.term), guard});
    }
    if (group_.takes_part.defined()) {
      const int guard = value(*next++);
      kernel().unique = {guard, (*next)->range};
    }
    while (next != expressions.end()) {
      const int stored = value(*next++);
      kernel().stores.push_back({access(*next++, true), stored});
    }
    return std::move(result_);
  }

private:
  Kernel& kernel() { return result_.kernel; }

  /// A read of `node` as a read of the row-major array that holds it.
  Expr storage_read(const NodePtr& node, Indices at) {
    for (std::size_t i = 0; i < at.size(); ++i) at[i] = clamped(at[i], node->shape[i]);
    const Layout layout = around_.layouts.of(*node);
    NodePtr& array = arrays_[node.get()];
    if (const NodePtr formula = formula_of(*node)) {
      at = joined(joined(at, layout.storage_position(at)), places_in_vector(*formula, layout, at));
      if (!array) array = ir::make_input("", node->type, Shape(at.size(), max_extent));
      formulas_[array.get()] = formula;
      return ir::make_read(array, at);
    }
    if (!array) array = ir::make_input("", node->type, layout.storage_shape(around_.loop_storage.shape(*node)));
    origin_[array.get()] = node;
    return ir::make_read(array, layout.storage_position(around_.loop_storage.position(*node, at)));
  }

  /// The quotients and remainders that a formula takes of the innermost position. Axes are split for those, so that
  /// vectors are loaded whole. Its other divisions are left for each vector to work out, which keeps loops long.
  static Indices places_in_vector(const ir::Node& formula, const Layout& layout, const Indices& at) {
    const Indices own = ir::bound_indices(formula.shape);
    Indices places = ir::postorder({formula.body});
    std::erase_if(places, [&](const Expr& e) {
      return (e->op != Op::Div && e->op != Op::Mod) || e->has_read || !ir::uses(e, own[layout.order.back()]);
    });
    return ir::substitute(places, own, at);
  }

  /// Until the axes have been split, narrow weights are read as if they were stored.
  std::vector<Expr> with_formulas(const std::vector<Expr>& expressions) {
    if (formulas_.empty()) return expressions;
    return ir::normalize(ir::rewrite(expressions, [&](const Expr& e, std::vector<Expr> at) {
      if (!formulas_.contains(e->tensor.get())) return ir::with_args(e, std::move(at));
      const ir::Node& formula = *formulas_.at(e->tensor.get());
      const Expr stored = ir::rewrite_one(formula.body, [&](const Expr& part, std::vector<Expr> args) {
        return part->op == Op::Read ? storage_read(part->tensor, args) : ir::with_args(part, std::move(args));
      });
      return ir::substitute(stored, ir::bound_indices(formula.shape), first(at, std::ssize(formula.shape)));
    }));
  }

  /// The reductions' bodies or a unique's condition, then each store's value and destination.
  std::vector<Expr> in_storage_terms() {
    std::vector<Expr> expressions;
    for (const Group::Reduction& reduction : group_.reductions) expressions.push_back(reduction.body);
    if (group_.takes_part.defined()) expressions.push_back(group_.takes_part);
    const auto heads = std::ssize(expressions);
    for (const Group::Store& store : group_.stores) expressions.push_back(store.value);
    const ir::Rewrite to_storage = [&](const Expr& e, std::vector<Expr> args) {
      if (e->op != Op::Read) return ir::with_args(e, std::move(args));
      if (around_.blocks != nullptr && around_.blocks->earlier.contains(e->tensor.get()))
        return storage_read(around_.blocks->earlier.at(e->tensor.get()), args);
      if (reduction_number(e) < 0) return storage_read(e->tensor, args);
      if (!group_.accumulates) return e;
      // The last tile may reach past the live columns, whose sums it must leave as they are.
      const Expr before = storage_read(e->tensor, args);
      const Expr after = ir::make_op(combiner(e->tensor->reducer), e->type, {before, e});
      return is_live_.defined() ? select(is_live_, after, before) : after;
    };
    const std::vector<Expr> values = ir::rewrite(expressions, to_storage);
    expressions.assign(values.begin(), values.begin() + heads);
    for (std::size_t i = 0; i < group_.stores.size(); ++i) {
      expressions.push_back(values[heads + i]);
      expressions.push_back(storage_read(group_.stores[i].node, ir::rewrite(group_.stores[i].at, to_storage)));
    }
    for (const Expr& e : ir::postorder(is_live_.defined() ? joined(replacements_, {is_live_}) : replacements_))
      origin_[e->tensor.get()] = e->tensor;
    if (!replaced_.empty()) expressions = ir::substitute(expressions, replaced_, replacements_);
    if (group_.takes_part.defined())
      return with_formulas(ir::normalize(expressions)); // its one axis numbers the positions
    ir::split_axes({&axes_, &reduced_}, expressions);
    return with_formulas(expressions);
  }

  int reduction_number(const Expr& read) const {
    const auto found = std::ranges::find(group_.reductions, read->tensor, &Group::Reduction::node);
    return found == group_.reductions.end() ? -1 : static_cast<int>(found - group_.reductions.begin());
  }

  int buffer(const NodePtr& node, bool written) {
    const auto [slot, is_new] = slots_.emplace(around_.storage_of(node), kernel().buffers.size());
    if (is_new) {
      result_.storage.push_back(slot->first);
      kernel().buffers.push_back({node->type, element_count(around_.loop_storage.shape(*node))});
    }
    kernel().buffers[slot->second].written |= written;
    kernel().buffers[slot->second].read |= !written || group_.scatters;
    return slot->second;
  }

  int access(const Expr& read, bool written) {
    ir::Affine offset;
    std::int64_t stride = 1;
    for (std::size_t axis = read->args.size(); axis-- > 0; stride *= read->tensor->shape[axis].capacity())
      offset.add(ir::Affine(read->args[axis]), stride);
    Kernel::Access result{buffer(origin_.at(read->tensor.get()), written), offset.constant,
                          std::vector<std::int64_t>(axes_.size())};
    for (const auto& [term, coefficient] : offset.terms) {
      if (term->op == Op::Index)
        result.strides.at(ir::position_of(axes_, term)) = coefficient;
      else
        result.indirect.push_back({value(term), coefficient});
    }
    kernel().accesses.push_back(std::move(result));
    return static_cast<int>(kernel().accesses.size()) - 1;
  }

  int value(const Expr& e) {
    if (const auto known = ids_.find(e.get()); known != ids_.end()) return known->second.second;
    Kernel::Value result{
        .op = ir::is_product(e->op) ? Op::Mul : e->op, .type = e->type, .no_nan = e->op == Op::MulNoNan};
    if (e->op == Op::Const)
      result.constant = e->value;
    else if (e->op == Op::Index)
      result.axis = ir::position_of(axes_, e);
    else if (e->op == Op::Read && (result.reduction = reduction_number(e)) < 0)
      result.access = access(e, false);
    for (std::size_t i = 0; e->op != Op::Read && i < e->args.size(); ++i) result.args.push_back(value(e->args[i]));
    kernel().values.push_back(std::move(result));
    return (ids_[e.get()] = {e, static_cast<int>(kernel().values.size()) - 1}).second;
  }

  const Group& group_;
  const Surroundings& around_;
  Indices axes_;
  Indices reduced_;
  Indices replaced_; ///< the axes that loops run over, and their positions in this turn
  std::vector<Expr> replacements_;
  Expr is_live_; ///< defined if the kernel has fewer columns than its result
  ir::NodeMap<NodePtr> arrays_;
  ir::NodeMap<NodePtr> origin_;
  ir::NodeMap<NodePtr> formulas_; ///< by their arrays
  std::map<int, int> slots_;
  ir::ExprMap<std::pair<Expr, int>> ids_;
  BoundKernel result_;
};

/// Keeps the axes in `order`, whose first `spatial` are the spatial ones.
void reorder_axes(Kernel& kernel, const std::vector<int>& order, int spatial) {
  const auto reordered = [&](const auto& list) {
    std::decay_t<decltype(list)> result;
    for (const int axis : order) result.push_back(list[axis]);
    return result;
  };
  kernel.axes = reordered(kernel.axes);
  kernel.spatial = spatial;
  for (Kernel::Access& access : kernel.accesses) access.strides = reordered(access.strides);
  for (Kernel::Value& value : kernel.values) {
    if (value.axis >= 0) value.axis = static_cast<int>(std::ranges::find(order, value.axis) - order.begin());
  }
}

/// Spatial axes follow the first store, and reduced ones the reads, so that inner loops take short steps.
void sort_axes(Kernel& kernel) {
  std::vector<int> order = iota_vector(0, kernel.rank());
  const Kernel::Access& stored = kernel.accesses[kernel.stores[0].access];
  const auto step = [&](int axis) {
    if (axis < kernel.spatial)
      return kernel.is_assigning_scatter ? step_lengths(kernel, stored)[axis] : std::abs(stored.strides[axis]);
    std::int64_t total = 0;
    for (const Kernel::Access& access : kernel.accesses) total += std::abs(access.strides[axis]);
    return total;
  };
  const auto longer = [&](int a, int b) { return step(a) > step(b); };
  std::stable_sort(order.begin(), order.begin() + kernel.spatial, longer);
  if (!kernel.scatters) std::stable_sort(order.begin() + kernel.spatial, order.end(), longer);
  reorder_axes(kernel, order, kernel.spatial);
}

void drop_axis(Kernel& kernel, int axis) {
  std::vector<int> order = iota_vector(0, kernel.rank());
  order.erase(order.begin() + axis);
  reorder_axes(kernel, order, kernel.spatial - (axis < kernel.spatial ? 1 : 0));
}

bool can_merge(const Kernel& kernel, int outer) {
  const int inner = outer + 1;
  const std::int64_t extent = kernel.axes[inner].extent;
  if (inner == kernel.spatial || kernel.axes[inner].count >= 0 || kernel.axes[outer].extent * extent > max_extent)
    return false;
  return std::ranges::none_of(kernel.values, [&](const auto& v) { return v.axis == outer || v.axis == inner; }) &&
         std::ranges::all_of(kernel.accesses,
                             [&](const auto& a) { return a.strides[outer] == a.strides[inner] * extent; });
}

void merge_axes(Kernel& kernel) {
  for (int outer = kernel.rank() - 2; outer >= 0; --outer) {
    if (!can_merge(kernel, outer)) continue;
    const Kernel::Axis before = kernel.axes[outer];
    Kernel::Axis& merged = kernel.axes[outer + 1];
    merged = {before.extent * merged.extent, before.count, before.count >= 0 ? before.scale * merged.extent : 1};
    drop_axis(kernel, outer);
  }
}

} // namespace

Expr clamped(const Expr& index, const Dim& dim) {
  return cast(ir::normalize(maximum(minimum(index, dim.capacity() - 1), 0)), i32);
}

BoundKernel make_kernel(const Group& group, const Surroundings& surroundings) {
  BoundKernel bound = Builder(group, surroundings).build();
  bound.kernel.note_dependence();
  sort_axes(bound.kernel);
  merge_axes(bound.kernel);
  bound.kernel.note_dependence();
  return bound;
}

Kernel slice_of(Kernel kernel, int axis, std::int64_t slices) {
  kernel.serial = true;
  kernel.axes[axis] = {kernel.axes[axis].extent / slices};
  for (const Kernel::Access& access : kernel.accesses) {
    if (access.strides[axis] != 0)
      kernel.buffers[access.buffer].elements = access.strides[axis] * kernel.axes[axis].extent;
  }
  if (kernel.axes[axis].extent == 1) drop_axis(kernel, axis);
  merge_axes(kernel);
  kernel.note_dependence();
  return kernel;
}

Kernel move_kernel(const std::vector<DType>& types, const Shape& shape, bool copies) {
  Kernel kernel{.spatial = static_cast<int>(shape.size())};
  std::vector<std::int64_t> strides;
  std::int64_t stride = element_count(shape);
  for (const Dim& dim : shape) {
    kernel.axes.push_back({dim.capacity()});
    strides.push_back(stride /= dim.capacity());
  }
  const auto access = [&](DType type, bool written) {
    kernel.accesses.push_back({static_cast<int>(kernel.buffers.size()), 0, strides});
    kernel.buffers.push_back({type, element_count(shape), !written, written});
    return kernel.accesses.back().buffer;
  };
  for (const DType type : types) {
    kernel.stores.push_back({access(type, true), static_cast<int>(kernel.values.size())});
    kernel.values.push_back(
        {.op = copies ? Op::Read : Op::Const, .type = type, .access = copies ? access(type, false) : -1});
  }
  merge_axes(kernel);
  kernel.note_dependence();
  return kernel;
}

} // namespace halograd::backend
