// Finds the columns that a mask takes out of a family's results, by following two facts through its formulas: that a
// value is so low that its exponential is zero, and that a value is zero.

#include "backends/plan/blocks/family.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::NodePtr;
using ir::Op;

/// A mask at or below this hides every score that is less than 1e22 in size.
constexpr double low = -1e30;
/// A low value stays low when it is multiplied by at least this.
constexpr double least_scale = 1e-4;

/// A fact that holds always, or wherever one of the conditions does.
struct When {
  bool always = false;
  std::vector<Expr> conditions;

  When operator|(When other) const {
    other.always |= always;
    std::ranges::copy_if(conditions, std::back_inserter(other.conditions),
                         [&](const Expr& e) { return !ir::contains(other.conditions, e); });
    return other;
  }
  When operator&(When other) const {
    if (always || other.always) return always ? other : *this;
    std::erase_if(other.conditions, [&](const Expr& e) { return !ir::contains(conditions, e); });
    return other;
  }
};

class MaskFinder {
public:
  explicit MaskFinder(const Family& family) : family_(family), terms_(family), indices_(terms_.indices()) {}

  Expr run() {
    When all{.always = true};
    for (const NodePtr& node : family_.nodes) {
      const auto is_wide = [&](const NodePtr& one) { return family_.wide.contains(one.get()); };
      if (!is_wide(node) && std::ranges::none_of(ir::operands(*node), is_wide)) continue;
      if (family_.axes.at(node.get())[family_.column] < 0) return {};
      if (is_wide(node)) continue;
      const Expr term = terms_.of(*node);
      const bool is_largest = node->reducer == ir::Reducer::Max && family_.is_reduced(*node, family_.column);
      all = all & (is_largest ? is_low(term) : node->reducer == ir::Reducer::Sum ? is_zero(term) : When());
    }
    // A row whose columns are all low has equal weights on them all, so every reason to be low must count as a mask.
    const auto is_mask = [&](const Expr& e) { return ir::contains(all.conditions, e); };
    if (all.always || !std::ranges::all_of(lowered_.conditions, is_mask)) return {};
    Expr masked = false;
    for (const Expr& condition : all.conditions) masked = masked || condition;
    const Indices used = ir::indices_in({masked});
    const bool is_plain = std::ranges::all_of(used, [&](const Expr& index) { return ir::contains(indices_, index); });
    return is_plain && ir::contains(used, indices_[family_.column]) ? masked : Expr();
  }

private:
  bool is_known_early(const Expr& value) const {
    return std::ranges::none_of(ir::postorder({value}),
                                [&](const Expr& e) { return e->tensor && family_.has(e->tensor); });
  }

  /// Whether a value is no lower than the row's largest score, give or take an ordinary number.
  bool is_moderate(const Expr& e) const {
    const auto is_so = [&](int arg) { return is_moderate(e->args[arg]); };
    if (e->op == Op::Read && family_.has(e->tensor) && !family_.wide.contains(e->tensor.get()))
      return e->tensor->is_map() ? is_moderate(e->tensor->body) : e->tensor->reducer == ir::Reducer::Max;
    if (e->op == Op::Const) return std::abs(e->value.real) < 1e20;
    return e->op == Op::Log || (e->op == Op::Add && is_so(0) && is_so(1)) ||
           (e->op == Op::Select && is_so(1) && is_so(2));
  }

  When either_branch(const Expr& e, const When& first, const When& second) const {
    if (first.always == second.always || !is_known_early(e->args[0])) return first & second;
    const Expr& condition = e->args[0];
    const Expr opposite = condition->op == Op::Not ? condition->args[0] : !condition;
    return first.always ? second | When{.conditions = {condition}} : first | When{.conditions = {opposite}};
  }

  When is_low(const Expr& e) {
    if (const auto known = low_.find(e.get()); known != low_.end()) return known->second;
    const auto of = [&](int arg) { return is_low(e->args[arg]); };
    const auto is_scale = [&](int arg) {
      const double value = e->args[arg]->op == Op::Const ? e->args[arg]->value.real : 0;
      return value >= least_scale && value <= 1 / least_scale;
    };
    When result;
    if (e->op == Op::Const)
      result.always = e->value.real <= low;
    else if (e->op == Op::Select && (of(1).always || of(2).always || !is_known_early(e)))
      result = either_branch(e, of(1), of(2));
    else if (is_known_early(e))
      result.conditions = {e <= low};
    else if (e->op == Op::Add)
      result = of(0) | of(1);
    else if ((e->op == Op::Sub && is_moderate(e->args[1])) || ((e->op == Op::Mul || e->op == Op::Div) && is_scale(1)))
      result = of(0);
    else if (e->op == Op::Mul && is_scale(0))
      result = of(1);
    return low_[e.get()] = result;
  }

  When is_zero(const Expr& e) {
    if (const auto known = zero_.find(e.get()); known != zero_.end()) return known->second;
    const auto of = [&](int arg) { return is_zero(e->args[arg]); };
    When result;
    if (e->op == Op::Const)
      result.always = ir::is_const(e, 0);
    else if (e->op == Op::Exp)
      lowered_ = lowered_ | (result = is_low(e->args[0]));
    else if (ir::is_product(e->op))
      result = of(0) | of(1);
    else if (e->op == Op::Neg || e->op == Op::Div)
      result = of(0);
    else if (e->op == Op::Add || e->op == Op::Sub)
      result = of(0) & of(1);
    else if (e->op == Op::Select)
      result = either_branch(e, of(1), of(2));
    return zero_[e.get()] = result;
  }

  const Family& family_;
  SeedTerms terms_;
  Indices indices_;
  When lowered_; ///< under which the argument of some exponential is low

  ir::ExprMap<When> low_;
  ir::ExprMap<When> zero_;
};

} // namespace

Expr masked_condition(const Family& family) { return MaskFinder(family).run(); }

} // namespace halograd::backend
