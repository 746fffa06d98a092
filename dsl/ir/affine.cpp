#include "halograd/ir/affine.h"

#include "dsl/ir/support.h"

namespace halograd::ir {
namespace {

bool is_linear_op(const Expr& e) {
  if (e->type != i32 || e->wraps) return false;
  if (e->op == Op::Mul) return as_integer(e->args[0]) || as_integer(e->args[1]);
  return e->op == Op::Add || e->op == Op::Sub || e->op == Op::Neg;
}

/// The divisor of a division or remainder of an i32 by a positive constant, else 0.
std::int64_t constant_divisor(const Expr& e) {
  if ((e->op != Op::Div && e->op != Op::Mod) || e->type != i32) return 0;
  return std::max<std::int64_t>(as_integer(e->args[1]).value_or(0), 0);
}

Expr number(std::int64_t value) { return make_number(i32, value); }

/// `whole` as an expression if that cannot overflow, else `fallback`.
Expr if_exact(const Affine& whole, const Expr& fallback) {
  if (!whole.range().within(range_of(i32)) || !Range{whole.constant, whole.constant}.within(range_of(i32)))
    return fallback;
  return whole.expr();
}

/// A sum as `unit * high + low`, where `low` is from 0 below `unit`.
struct Digits {
  std::int64_t unit;
  Affine high;
  Affine low;
};

/// With the largest unit above 1 that is a coefficient and divides `divisor`.
std::optional<Digits> digits_of(const Affine& sum, std::int64_t divisor) {
  std::optional<Digits> found;
  for (const Affine::Term& candidate : sum.terms) {
    Digits digits{candidate.coefficient};
    if (digits.unit <= (found ? found->unit : 1) || divisor % digits.unit != 0) continue;
    for (const auto& [term, coefficient] : sum.terms) {
      const bool is_high = coefficient % digits.unit == 0;
      (is_high ? digits.high : digits.low).add(Affine(term), is_high ? coefficient / digits.unit : coefficient);
    }
    digits.high.constant += floor_div(sum.constant, digits.unit);
    digits.low.constant += sum.constant - floor_div(sum.constant, digits.unit) * digits.unit;
    if (digits.low.range().within({0, digits.unit - 1})) found = std::move(digits);
  }
  return found;
}

/// Takes multiples of the divisor out of a division or remainder, and drops it if the rest is in one period.
Expr simplify_division(const Expr& e, std::int64_t divisor) {
  const Affine dividend(e->args[0]);
  Affine quotient;
  Affine rest;
  for (const Affine::Term& term : dividend.terms) {
    const bool whole = term.coefficient % divisor == 0;
    (whole ? quotient : rest).add(Affine(term.expr), whole ? term.coefficient / divisor : term.coefficient);
  }
  rest.constant = dividend.constant;
  quotient.constant = floor_div(rest.range().low, divisor);
  if (rest.range().high - quotient.constant * divisor > INT32_MAX) return e;
  rest.constant -= quotient.constant * divisor;
  const bool one_period = rest.range().high < divisor;
  // Low digits never carry, so only the high ones are divided. That lets a reshape and its inverse cancel.
  if (std::optional<Digits> digits = one_period ? std::nullopt : digits_of(rest, divisor)) {
    const Expr high = digits->high.expr();
    const Expr periods = number(divisor / digits->unit);
    Affine& result = e->op == Op::Mod ? digits->low : quotient;
    result.add(Affine(e->op == Op::Mod ? high % periods : high / periods), e->op == Op::Mod ? digits->unit : 1);
    return if_exact(result, e);
  }
  if (e->op == Op::Mod) return one_period ? rest.expr() : rest.expr() % number(divisor);
  if (!one_period) quotient.add(Affine(rest.expr() / number(divisor)), 1);
  return if_exact(quotient, e);
}

/// The range of `a - b`, or nothing if it cannot be told without overflow.
std::optional<Range> difference(const Expr& a, const Expr& b) {
  if (is_float(a.type()) || !a->range.within(range_of(i32)) || !b->range.within(range_of(i32))) return std::nullopt;
  if (a.type() != i32) return Range{a->range.low - b->range.high, a->range.high - b->range.low};
  Affine result(a);
  result.add(Affine(b), -1);
  return result.range();
}

Expr simplify_comparison(const Expr& e) {
  const std::optional<Range> gap = difference(e->args[0], e->args[1]);
  if (!gap) return e;
  const auto truth = [](bool value) { return make_number(boolean, value ? 1 : 0); };
  switch (e->op) {
  case Op::Less: return gap->high < 0 || gap->low >= 0 ? truth(gap->high < 0) : e;
  case Op::LessEqual: return gap->high <= 0 || gap->low > 0 ? truth(gap->high <= 0) : e;
  case Op::Equal: return gap->low > 0 || gap->high < 0 || gap->low == gap->high ? truth(gap->low == 0) : e;
  case Op::Min: return gap->high <= 0 ? e->args[0] : gap->low >= 0 ? e->args[1] : e;
  default: return gap->low >= 0 ? e->args[0] : gap->high <= 0 ? e->args[1] : e;
  }
}

Expr simplify_top(const Expr& e) {
  if (!is_float(e->type) && e->range.low == e->range.high) return make_number(e->type, e->range.low);
  if (is_linear_op(e)) return if_exact(Affine(e), e);
  if (const std::int64_t divisor = constant_divisor(e)) return simplify_division(e, divisor);
  switch (e->op) {
  case Op::Less:
  case Op::LessEqual:
  case Op::Equal:
  case Op::Min:
  case Op::Max: return simplify_comparison(e);
  default: return e;
  }
}

/// An upper bound `slope * n + offset` on an index, where n is the run-time value of `count`.
struct Line {
  std::int64_t slope;
  std::int64_t offset;
};

Line upper_bound(const Expr& index, const NodePtr& count) {
  const Affine form(index);
  Line line{0, form.constant};
  for (const auto& [term, coefficient] : form.terms) {
    Line part{0, coefficient > 0 ? term->range.high : term->range.low};
    if (coefficient > 0 && term->op == Op::Index && term->dim.count() == count) part = {term->dim.scale(), -1};
    if (const std::int64_t divisor = constant_divisor(term); divisor > 0 && coefficient > 0 && term->op == Op::Div) {
      const Line inner = upper_bound(term->args[0], count);
      if (inner.slope % divisor == 0) part = {inner.slope / divisor, floor_div(inner.offset, divisor)};
    }
    line = {line.slope + coefficient * part.slope, line.offset + coefficient * part.offset};
  }
  return line;
}

/// The most that a sum can be, given that an index stays below its axis's run-time length.
std::int64_t most_of(const Affine& form) {
  for (const auto& [term, coefficient] : form.terms) {
    const auto with = [&, &term = term, times = coefficient](const Expr& bound, std::int64_t divisor = 1) {
      Affine changed = form;
      changed.add(Affine(term), -times);
      changed.add(Affine(bound), times / divisor);
      return std::min(most_of(changed), form.range().high);
    };
    if (coefficient < 0) continue;
    if (term->op == Op::Index && is_named(term->dim)) return with(Expr(term->dim) - 1);
    if (term->has_index || !term->has_read) continue;
    if (term->op == Op::Min) return std::min(with(term->args[0]), with(term->args[1]));
    const std::int64_t divisor = term->op == Op::Div ? constant_divisor(term) : 0;
    if (divisor > 0 && coefficient % divisor == 0) return with(term->args[0], divisor);
  }
  return form.range().high;
}

/// Whether a < b follows from the lengths of named axes.
bool is_always_less(const Expr& a, const Expr& b) {
  Affine gap(a);
  gap.add(Affine(b), -1);
  return most_of(gap) < 0;
}

struct Split {
  Expr axis;
  std::int64_t inner;
};

/// An axis that takes part in a division and crosses its divisor at a whole number of steps.
std::optional<Split> find_split(const std::vector<Indices*>& axes, const std::vector<Expr>& expressions) {
  for (const Expr& e : postorder(expressions)) {
    const std::int64_t divisor = constant_divisor(e);
    if (divisor == 0) continue;
    for (const auto& term : Affine(e->args[0]).terms) {
      if (term.coefficient <= 0 || divisor % term.coefficient != 0) continue;
      const std::int64_t inner = divisor / term.coefficient;
      const Dim& dim = term.expr->dim;
      const bool is_axis = std::ranges::any_of(axes, [&](const Indices* list) { return contains(*list, term.expr); });
      if (is_axis && inner > 1 && inner < dim.capacity() && dim.divisible_by(inner)) return Split{term.expr, inner};
    }
  }
  return std::nullopt;
}

} // namespace

Affine::Affine(const Expr& e) {
  add_expr(e, 1);
  join_digits();
}

void Affine::add_term(const Expr& e, std::int64_t coefficient) {
  const auto found = std::ranges::find_if(terms, [&](const Term& term) { return same(term.expr, e); });
  if (found == terms.end()) {
    if (coefficient != 0) terms.push_back({e, coefficient});
  } else if ((found->coefficient += coefficient) == 0) {
    terms.erase(found);
  }
}

void Affine::add_expr(const Expr& e, std::int64_t factor) {
  if (e->range.low == e->range.high) {
    constant += factor * e->range.low;
  } else if (!is_linear_op(e)) {
    add_term(e, factor);
  } else if (e->op == Op::Mul) {
    const bool constant_first = e->args[0]->op == Op::Const;
    add_expr(e->args[constant_first ? 1 : 0], factor * e->args[constant_first ? 0 : 1]->value.integer);
  } else {
    if (e->op != Op::Neg) add_expr(e->args[0], factor);
    add_expr(e->args.back(), e->op == Op::Add ? factor : -factor);
  }
}

/// c * (x / c) + x % c is x, which is how a reshape of a reshape loses its divisions.
void Affine::join_digits() {
  for (const Term& term : terms) {
    const Expr remainder = term.expr; // a copy, since `terms` changes below
    const std::int64_t factor = term.coefficient;
    const std::int64_t divisor = constant_divisor(remainder);
    if (divisor == 0 || remainder->op != Op::Mod) continue;
    const Expr quotient = remainder->args[0] / number(divisor);
    if (coefficient(quotient) != factor * divisor) continue;
    add_term(quotient, -factor * divisor);
    add_term(remainder, -factor);
    add_expr(remainder->args[0], factor);
    return join_digits();
  }
}

void Affine::add(const Affine& other, std::int64_t factor) {
  constant += factor * other.constant;
  for (const Term& term : other.terms) add_term(term.expr, factor * term.coefficient);
  join_digits();
}

std::int64_t Affine::coefficient(const Expr& term) const {
  const auto found = std::ranges::find_if(terms, [&](const Term& t) { return same(t.expr, term); });
  return found == terms.end() ? 0 : found->coefficient;
}

Range Affine::range() const {
  Range total{constant, constant};
  for (const auto& [term, coefficient] : terms) {
    total.low += coefficient * (coefficient > 0 ? term->range.low : term->range.high);
    total.high += coefficient * (coefficient > 0 ? term->range.high : term->range.low);
  }
  return total;
}

Expr Affine::expr() const {
  std::vector<Term> ordered = terms;
  const auto rank = [](const Term& term) { return term.expr->op == Op::Index ? term.expr->value.integer : INT64_MAX; };
  std::ranges::stable_sort(ordered, [&](const Term& a, const Term& b) { return rank(a) < rank(b); });
  Expr total = number(0);
  for (const Term& term : ordered) total = total + term.expr * number(term.coefficient);
  return total + number(constant);
}

std::vector<Expr> normalize(const std::vector<Expr>& roots) {
  return rewrite(roots,
                 [](const Expr& old, std::vector<Expr> args) { return simplify_top(with_args(old, std::move(args))); });
}

Expr normalize(const Expr& e) { return normalize(std::vector{e}).front(); }

bool always_below(const Expr& index, const Dim& dim) {
  if (!dim.is_counted()) return index->range.high < dim.capacity();
  if (index.type() != i32) return false;
  if (is_named(dim) && is_always_less(index, dim)) return true;
  const Line line = upper_bound(index, dim.count());
  // A batch is never empty, and neither is a count that one of the index's own loops is running over.
  const std::int64_t least = line.slope > 0 || is_batch(dim) ? 1 : 0;
  return line.slope <= dim.scale() && line.slope * least + line.offset < dim.scale() * least;
}

Expr in_range(const Expr& index, const Dim& dim) {
  const Expr at = normalize(index);
  const bool is_natural = at.type() == i32 && at->has_read && is_always_less(number(-1), at);
  return normalize((is_natural ? Expr(true) : at >= 0) && (always_below(at, dim) ? Expr(true) : at < Expr(dim)));
}

void split_axes(std::vector<Indices*> axes, std::vector<Expr>& expressions) {
  expressions = normalize(expressions);
  while (const std::optional<Split> split = find_split(axes, expressions)) {
    const Expr outer = open_index(split->axis->dim.over(split->inner));
    const Expr inner = open_index(split->inner);
    for (Indices* list : axes) {
      const auto at = std::find_if(list->begin(), list->end(), [&](const Expr& e) { return same(e, split->axis); });
      if (at != list->end()) list->insert(list->erase(at), {outer, inner});
    }
    expressions = normalize(substitute(expressions, {split->axis}, {outer * number(split->inner) + inner}));
  }
}

} // namespace halograd::ir
