#include "dsl/autodiff/row_gradient.h"

#include <algorithm>
#include <array>

#include "dsl/ops/distinct.h"
#include "dsl/ops/support.h"

namespace halograd::ir {
namespace {

/// An id is used unless something about the id itself rules it out, as padding does. A guard on the row's
/// elements, such as which element won a maximum, only makes the gradient zero.
IdSet ids_of(const ReadAdjoint& lookup) {
  const Expr& id = lookup.read->args[0];
  IdSet set{indices_in({id}), id, true};
  for (const Expr& term : conjuncts(in_mode(lookup.adjoint.guard, true))) {
    const auto is_of_id = [&](const Expr& index) { return contains(set.over, index); };
    if (std::ranges::all_of(indices_in({term}), is_of_id) && !contains(postorder({term}), lookup.read))
      set.used = set.used && term;
  }
  return set;
}

/// The gradient of a lookup whose ids come from a `unique`, so that no rows need merging.
std::optional<RowGradient> without_merging(const ReadAdjoint& lookup, const IdSet& set) {
  if (!is_const(set.used, 1) || !reads_distinct_values(set.id)) return std::nullopt;
  const Expr& index = set.over.front();
  const NodePtr rows = make_input("", lookup.read.type(), with(lookup.read->tensor->shape, 0, index->dim));
  const Expr read = make_read(rows, with(lookup.read->args, 0, index));
  return RowGradient{Tensor(make_node(compute_node({index}, cast(set.id, i32)))),
                     Tensor(transpose_read({lookup.domain, read, lookup.adjoint, lookup.seed})),
                     ones({index->dim}, i32)};
}

bool are_same_ids(const IdSet& a, const IdSet& b) {
  const auto dim = [](const Expr& index) { return index->dim; };
  if (!std::ranges::equal(a.over, b.over, {}, dim, dim)) return false;
  return std::ranges::equal(substitute({a.id, a.used}, a.over, b.over), std::array{b.id, b.used}, same);
}

} // namespace

RowGradient merge_rows(const std::vector<ReadAdjoint>& lookups) {
  // Ids that a formula reads several times still occur once in the batch.
  std::vector<IdSet> sets;
  std::vector<std::size_t> set_of;
  for (const ReadAdjoint& lookup : lookups) {
    const IdSet own = ids_of(lookup);
    set_of.push_back(std::ranges::find_if(sets, [&](const IdSet& set) { return are_same_ids(set, own); }) -
                     sets.begin());
    if (set_of.back() == sets.size()) sets.push_back(own);
  }
  if (const auto direct = lookups.size() == 1 ? without_merging(lookups[0], sets[0]) : std::nullopt) return *direct;

  const Shape& table = lookups[0].read->tensor->shape;
  const Distinct ids = distinct_below(sets, table[0].capacity());
  NodePtr sums;
  for (std::size_t i = 0; i < lookups.size(); ++i) {
    const ReadAdjoint& lookup = lookups[i];
    const Expr place = substitute(ids.places[set_of[i]], sets[set_of[i]].over, ids_of(lookup).over);
    sums = make_node(scatter_node(with(table, 0, ids.values.dim(0)), lookup.domain, with(lookup.read->args, 0, place),
                                  lookup.adjoint.masked(), sums));
  }
  return {ids.values, Tensor(sums), ids.counts};
}

Tensor as_whole(const RowGradient& gradient, const Shape& shape) {
  const Indices at = open_indices(gradient.values.shape());
  return Tensor(make_node(scatter_node(shape, at, with(at, 0, gradient.rows(at[0])), gradient.values(at))));
}

} // namespace halograd::ir
