// Run-time lengths, and arithmetic on them.

#include <mutex>

#include "dsl/ir/source_line.h"
#include "dsl/ir/support.h"

namespace halograd {
namespace ir {
namespace {

/// The formula of a count that `derived_dim` made, and otherwise undefined. It goes by the count's form, which is all
/// that a step file keeps of it.
Expr formula_of(const Node& count) {
  if (!count.is_map() || count.body->op != Op::Select) return {};
  const Expr& formula = count.body->args[2];
  return same(count.body->args[0], formula < 0) ? formula : Expr();
}

std::string sources_of(const Expr& formula) {
  std::vector<std::string> names;
  for (const Expr& e : postorder({formula})) {
    if (e->tensor && e->tensor->kind == Node::Kind::Length) names.push_back(fmt::format("'{}'", e->tensor->name));
  }
  return names.empty() ? "others" : fmt::format("{}", fmt::join(names, " and "));
}

/// With the line that is being built.
std::string located(const std::string& subject) {
  const std::string& scope = OperatorScope::current();
  return scope.empty() ? subject : fmt::format("{}: {}", without_folder(scope), subject);
}

/// One node for each formula, so that axes which are computed alike are equal.
NodePtr shared_count(const Expr& formula) {
  static auto* const counts = new ExprMap<std::weak_ptr<const Node>>; // never destroyed, like the table of expressions
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::erase_if(*counts, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const Node>& known = (*counts)[formula.get()];
  if (NodePtr count = known.lock()) return count;
  Node node = compute_node({}, select(formula < 0, 0, formula));
  if (formula->range.low < 1)
    node.checks = {
        length_check("the length of an axis that is computed from " + sources_of(formula), formula, 1, max_extent)};
  const NodePtr count = make_node(std::move(node));
  known = count;
  return count;
}

} // namespace

bool is_named(const Dim& dim) {
  if (!dim.is_counted() || dim.count()->is_leaf()) return dim.is_counted() && dim.count()->kind == Node::Kind::Length;
  const Expr formula = formula_of(*dim.count());
  return formula.defined() && std::ranges::all_of(postorder({formula}), [](const Expr& e) {
           return !e->tensor || e->tensor->kind == Node::Kind::Length;
         });
}

Expr length_formula(const Dim& dim) {
  if (!dim.is_counted()) return make_number(i32, dim.capacity());
  const Expr formula = formula_of(*dim.count());
  return make_op(Op::Mul, i32,
                 {formula.defined() ? formula : make_read(dim.count(), {}), make_number(i32, dim.scale())});
}

Dim derived_dim(const Expr& formula, std::int64_t capacity) {
  const Expr simple = normalize(cast(formula, i32));
  if (!simple->has_read) return capacity;
  const Affine form(simple);
  if (const Affine::Term& term = form.terms.front();
      form.terms.size() == 1 && form.constant == 0 && term.coefficient > 0 && term.expr->op == Op::Read)
    return Dim::with_count(term.expr->tensor, capacity, term.coefficient);
  return Dim::with_count(shared_count(simple), capacity);
}

std::string axis_text(const Dim& named) {
  const bool is_plain = named.count()->is_leaf() && named.scale() == 1;
  return (is_plain ? "the axis " : "an axis that is computed from ") + sources_of(named);
}

Check equal_length_check(const std::string& subject, const Expr& length, const Expr& wanted) {
  return {.subject = located(subject),
          .position = make_scalar(select(length == wanted, INT32_MAX, INT32_MIN)),
          .value = make_scalar(cast(length, i64)),
          .limit = make_scalar(cast(wanted, i32))};
}

Check length_check(const std::string& subject, const Expr& length, std::int64_t least, std::int64_t capacity) {
  return {.subject = located(subject),
          .position = make_scalar(select(length < least || length > capacity, -1, INT32_MAX)),
          .value = make_scalar(cast(length, i64)),
          .limit = make_scalar(make_number(i32, std::min(capacity + 1, max_extent)))};
}

} // namespace ir

namespace {

/// The least that an axis's length can be.
std::int64_t shortest(const Dim& dim) {
  return dim.is_counted() ? std::max<std::int64_t>(Expr(dim)->range.low, 0) : dim.capacity();
}

} // namespace

Dim operator+(const Dim& a, const Dim& b) { return ir::derived_dim(Expr(a) + Expr(b), a.capacity() + b.capacity()); }

Dim operator-(const Dim& a, const Dim& b) {
  const Expr difference = ir::normalize(Expr(a) - Expr(b));
  return ir::derived_dim(difference, std::min(a.capacity() - shortest(b), difference->range.high));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (!b.is_counted() && b.capacity() > 0) return a.times(b.capacity());
  if (!a.is_counted() && a.capacity() > 0) return b.times(a.capacity());
  return ir::derived_dim(Expr(a) * Expr(b), a.capacity() * b.capacity());
}

Dim floor_divide(const Dim& dim, std::int64_t divisor) {
  if (divisor > 0 && dim.divisible_by(divisor)) return dim.over(divisor);
  return ir::derived_dim(Expr(dim) / divisor, divisor != 0 ? ir::floor_div(dim.capacity(), divisor) : 0);
}

} // namespace halograd
