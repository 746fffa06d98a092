
#include "dsl/autodiff/derivatives.h"
#include "dsl/ir/support.h"

namespace halograd::ir {
namespace {

/// Solves `index == target`, one axis at a time, for the indices of a domain.
class Solver {
public:
  /// `tracked` are expressions over `domain`, kept up to date as its indices are solved.
  Solver(Indices domain, std::vector<Expr> tracked) : free_(std::move(domain)), tracked_(std::move(tracked)) {
    split_axes({&free_}, tracked_);
  }

  /// Makes tracked expression `which` equal to `target`. False if a free index is inside a non-linear term.
  bool solve(std::size_t which, const Expr& target) {
    if (tracked_[which].type() != i32) {
      if (has_free(tracked_[which])) return false;
      require(tracked_[which] == target);
      return true;
    }
    Affine unknown;
    Affine known(target);
    const Affine form(tracked_[which]);
    known.constant -= form.constant;
    for (const auto& [term, coefficient] : form.terms) {
      if (term->op != Op::Index && has_free(term)) return false;
      has_free(term) ? unknown.add(Affine(term), coefficient) : known.add(Affine(term), -coefficient);
    }
    if (unknown.terms.empty()) {
      require(tracked_[which] == target);
    } else {
      solve_linear(unknown, known.expr());
    }
    return true;
  }

  const Indices& free() const { return free_; }
  const std::vector<Expr>& tracked() const { return tracked_; }
  /// What must hold for the solution to be a point of the domain.
  const std::vector<Expr>& conditions() const { return conditions_; }

private:
  bool has_free(const Expr& e) const {
    return std::ranges::any_of(indices_in({e}), [&](const Expr& index) { return contains(free_, index); });
  }

  void require(const Expr& condition) { conditions_.push_back(normalize(condition)); }

  void bind(const Expr& index, const Expr& value) {
    std::erase_if(free_, [&](const Expr& e) { return same(e, index); });
    tracked_ = normalize(substitute(tracked_, {index}, {value}));
    conditions_ = normalize(substitute(conditions_, {index}, {value}));
    require(in_range(value, index->dim));
  }

  void solve_linear(Affine unknown, Expr total) {
    // A mixed-radix index, as in a reshape or in pooling: the largest stride exceeds the reach of all the others.
    while (!unknown.terms.empty()) {
      const Affine::Term top =
          std::ranges::max(unknown.terms, {}, [](const auto& t) { return std::abs(t.coefficient); });
      Affine rest = unknown;
      rest.add(Affine(top.expr), -top.coefficient);
      const Range span = rest.range();
      const std::int64_t step = std::abs(top.coefficient);
      if (span.high - span.low >= step) return solve_overlapping(unknown, total);
      const Expr steps = (total - span.low) / step;
      bind(top.expr, top.coefficient > 0 ? steps : -steps);
      total = (total - span.low) % step + span.low;
      unknown = rest;
    }
    require(total == 0);
  }

  /// As in a convolution: solves for the longest index, and leaves the short ones to be summed over.
  void solve_overlapping(Affine unknown, const Expr& total) {
    const Affine::Term pivot =
        std::ranges::max(unknown.terms, {}, [](const auto& t) { return t.expr->dim.capacity(); });
    unknown.add(Affine(pivot.expr), -pivot.coefficient);
    const std::int64_t step = std::abs(pivot.coefficient);
    const std::int64_t sign = pivot.coefficient > 0 ? 1 : -1;
    const auto tap = std::ranges::find(unknown.terms, 1, &Affine::Term::coefficient);
    if (step == 1 || tap == unknown.terms.end()) {
      const Expr left = total - unknown.expr();
      require(left % step == 0);
      return bind(pivot.expr, left / step * sign);
    }
    // With a stride, only the taps of one phase reach each position, so only those are summed over.
    const Expr tap_index = tap->expr;
    unknown.add(Affine(tap_index), -1);
    const Expr left = total - unknown.expr();
    const Expr period = open_index(ceil_div(tap_index->dim.capacity(), step));
    free_.push_back(period);
    bind(tap_index, period * step + left % step);
    bind(pivot.expr, (left / step - period) * sign);
  }

  Indices free_;
  std::vector<Expr> tracked_;
  std::vector<Expr> conditions_;
};

/// `read` from a copy of its tensor that has a border of zeros on the axes in `padded`.
Expr read_padded(const Expr& read, const std::vector<bool>& padded) {
  Indices axes;
  Indices source;
  Indices at = read->args;
  Expr inside = true;
  for (std::size_t i = 0; i < at.size(); ++i) {
    const Dim& dim = read->tensor->shape[i];
    const Range reach = at[i]->range;
    axes.push_back(open_index(padded[i] ? Dim(reach.high - reach.low + 1) : dim));
    source.push_back(padded[i] ? axes[i] + reach.low : axes[i]);
    if (padded[i]) at[i] = normalize(at[i] - reach.low);
    inside = inside && in_range(source[i], dim);
  }
  return make_read(make_node(compute_node(axes, select(inside, make_read(read->tensor, source), 0.0))), at);
}

/// The axes of the seed that may be read past their ends, given a zero border. The value must be the seed times a
/// read that does not move along that axis, or it could meet an infinity that the forward pass never read.
std::vector<bool> paddable_axes(const Adjoint& adjoint, const Expr& seed) {
  const Expr factor = substitute(adjoint.value, {seed}, {make_number(seed.type(), 1)});
  const Indices elsewhere = indices_in({factor, adjoint.guard});
  std::vector<bool> paddable;
  for (const Expr& index : seed->args)
    paddable.push_back(factor->op == Op::Read && index->op == Op::Index && !contains(elsewhere, index));
  return paddable;
}

/// Moves range conditions out of a sum and into a zero border around the seed, so that it stays a plain contraction.
void pad_seed(Expr& value, std::vector<Expr>& conditions, const Expr& seed, const std::vector<bool>& paddable) {
  std::vector<bool> padded;
  for (std::size_t i = 0; i < seed->args.size(); ++i) {
    const Dim& dim = seed->tensor->shape[i];
    const Expr inside = in_range(seed->args[i], dim);
    padded.push_back(paddable[i] && !dim.is_counted() && !seed->args[i]->has_read && !is_const(inside, 1) &&
                     std::erase_if(conditions, [&](const Expr& c) { return same(c, inside); }) > 0);
  }
  if (std::ranges::count(padded, true) > 0) value = substitute(value, {seed}, {read_padded(seed, padded)});
}

} // namespace

NodePtr transpose_read(const ReadAdjoint& use) {
  const auto& [domain, read, adjoint, seed] = use;
  const Shape& shape = read->tensor->shape;
  Solver solver(domain, joined(read->args, {adjoint.guard, adjoint.value, seed}));
  const Indices axes = open_indices(shape);

  // An index such as label(i) can be matched only after another axis has fixed i, hence the second round.
  std::vector<bool> solved(shape.size(), false);
  for (int round = 0; round < 2; ++round) {
    for (std::size_t i = 0; i < shape.size(); ++i) solved[i] = solved[i] || solver.solve(i, axes[i]);
  }
  if (std::ranges::count(solved, false) > 0)
    return make_node(scatter_node(shape, domain, read->args, adjoint.masked()));

  Adjoint result{solver.tracked()[shape.size()], solver.tracked()[shape.size() + 1]};
  std::vector<Expr> conditions = solver.conditions();
  if (!solver.free().empty()) pad_seed(result.value, conditions, solver.tracked().back(), paddable_axes(adjoint, seed));
  for (const Expr& condition : conditions) result.guard = condition && result.guard;
  return make_node(compute_node(axes, result.masked(), Reducer::Sum, solver.free()));
}

} // namespace halograd::ir
