
#include <fmt/core.h>

#include "dsl/ir/support.h"

namespace halograd::ir {
namespace {

/// For each subexpression, the condition under which its value reaches the result.
ExprMap<Expr> conditions_of_use(const std::vector<Expr>& order) {
  ExprMap<Expr> used_when{{order.back().get(), Expr(true)}};
  for (auto it = order.rbegin(); it != order.rend(); ++it) {
    const Expr& e = *it;
    const Expr outer = used_when.at(e.get());
    for (std::size_t i = 0; i < e->args.size(); ++i) {
      Expr condition = outer;
      if (e->op == Op::Select && i > 0) condition = outer && (i == 1 ? e->args[0] : !e->args[0]);
      if (e->op == Op::And && e->type == boolean && i == 1) condition = outer && e->args[0];
      const auto [known, is_new] = used_when.emplace(e->args[i].get(), condition);
      if (!is_new) known->second = known->second || condition;
    }
  }
  return used_when;
}

/// Looks for a value of `index` that makes `wrong` hold, by halving the indices' ranges until `normalize`
/// decides. `budget` bounds the search; a negative one afterwards means that it was not finished.
std::optional<std::int64_t> find_violation(const Expr& wrong, const Expr& index, int& budget) {
  if (is_const(wrong, 0) || --budget < 0) return std::nullopt;
  const Indices free = indices_in({wrong, index});
  if (free.empty()) return as_integer(index);
  const Expr widest = std::ranges::max(free, {}, [](const Expr& one) { return one->dim.capacity(); });
  const std::int64_t extent = widest->dim.capacity();
  for (const Expr& half : {open_index(extent / 2), open_index(extent - extent / 2) + extent / 2}) {
    const std::vector<Expr> narrowed = normalize(substitute(std::vector{wrong, index}, {widest}, {half}));
    if (const auto found = find_violation(narrowed[0], narrowed[1], budget)) return found;
  }
  return std::nullopt;
}

/// The input or variable that an index comes from, if there is just one.
std::string subject_of(const Expr& index) {
  std::vector<NodePtr> read;
  for (const Expr& e : postorder({index})) {
    if (e->tensor) read.push_back(e->tensor);
  }
  std::vector<std::string> names;
  bool unchanged = (index->op == Op::Cast ? index->args[0] : index)->op == Op::Read;
  for (const NodePtr& node : topological_order(read)) {
    // A loop's step number and its carries are inputs without names.
    if (node->kind == Node::Kind::Input && !node->name.empty()) names.push_back(node->name);
    if (node->variable && node->variable->role != Variable::Role::Literal) names.push_back(node->variable->name);
    unchanged &= node->is_leaf() || node->body->op == Op::Read;
  }
  if (names.size() != 1) return "a computed index";
  return fmt::format("{}'{}'", unchanged ? "" : "an index computed from ", names.front());
}

Check make_check(const Expr& wrong, const Expr& index, const Dim& dim) {
  const Indices over = indices_in({wrong, index});
  Check check{.subject = subject_of(index), .limit = make_node(compute_node({}, Expr(dim)))};
  if (element_count(domain_of(over)) >= INT32_MAX) fail("an index from data is read at 2^31 positions or more");
  for (std::size_t i = 1; i < over.size(); ++i) check.inner_extents.push_back(over[i]->dim.capacity());
  const Expr position = row_major_position(over, domain_of(over));
  check.position = make_node(compute_node({}, select(wrong, position, INT32_MAX), Reducer::Min, over));
  const Indices found = row_major_indices(make_read(check.position, {}), domain_of(over));
  check.value = make_node(compute_node({}, cast(substitute(index, over, found), i64)));
  return check;
}

/// The part of `condition` that is known before there is any data.
Expr static_part(const Expr& condition) {
  Expr known = true;
  for (const Expr& term : conjuncts(condition)) {
    if (!term->has_read) known = known && term;
  }
  return known;
}

void check_index(const Expr& read, std::size_t axis, const Expr& used_when, std::vector<Check>& checks) {
  const Expr& index = read->args[axis];
  const Dim& dim = read->tensor->shape[axis];
  const Expr outside = !in_range(index, index->has_read ? dim : Dim(dim.capacity()));
  if (is_const(outside, 0)) return;
  if (!index->has_read) {
    int budget = 20000;
    const auto value = find_violation(normalize(static_part(used_when) && outside), normalize(index), budget);
    if (!value && budget >= 0) return;
    if (value && !used_when->has_read) {
      fail(fmt::format("index {} is read on axis {} of a tensor of shape {}; guard the read with select, inside any "
                       "reduction around it",
                       *value, axis, to_string(read->tensor->shape)));
    }
  }
  checks.push_back(make_check(used_when && outside, index, dim));
}

/// Whether the condition compares the index itself, as `select(i < length, x(i), 0)` does.
bool guards_index(const Expr& condition, const Expr& index) {
  return std::ranges::any_of(postorder({condition}), [&](const Expr& e) {
    return (e->op == Op::Less || e->op == Op::LessEqual) && contains(e->args, index);
  });
}

/// Operators pair axes by their capacities, so this is where two named axes turn out to differ.
void check_pairing(const Expr& read, std::size_t axis, const Expr& used_when, std::vector<Check>& checks) {
  const Expr& index = read->args[axis];
  const Dim& dim = read->tensor->shape[axis];
  if (index->op != Op::Index || index->dim == dim || index->dim.capacity() != dim.capacity() || !is_named(dim) ||
      !is_named(index->dim) || guards_index(used_when, index))
    return;
  checks.push_back(equal_length_check(
      fmt::format("the length of {}, which is paired with {},", axis_text(dim), axis_text(index->dim)), dim,
      index->dim));
}

Expr zero_past_counts(const Expr& body) {
  return rewrite_one(body, [](const Expr& old, std::vector<Expr> args) {
    Expr e = with_args(old, std::move(args));
    if (e->op != Op::Read) return e;
    Expr live = true;
    for (std::size_t axis = 0; axis < e->args.size(); ++axis) {
      const Dim& dim = e->tensor->shape[axis];
      const Expr& index = e->args[axis];
      if (dim.is_counted() && !index->has_read && !always_below(normalize(index), dim))
        live = live && index < Expr(dim);
    }
    return select(live, e, make_number(e->type, 0));
  });
}

} // namespace

Expr guard_reads(const Expr& body, std::vector<Check>& checks) {
  const std::vector<Expr> written = postorder({body});
  const ExprMap<Expr> guards = conditions_of_use(written);
  for (const Expr& e : written) {
    for (std::size_t axis = 0; e->op == Op::Read && axis < e->args.size(); ++axis) {
      check_pairing(e, axis, guards.at(e.get()), checks);
    }
  }
  Expr guarded = zero_past_counts(body);
  const std::vector<Expr> order = postorder({guarded});
  const ExprMap<Expr> used_when = conditions_of_use(order);
  for (const Expr& e : order) {
    for (std::size_t axis = 0; e->op == Op::Read && axis < e->args.size(); ++axis)
      check_index(e, axis, used_when.at(e.get()), checks);
  }
  return guarded;
}

} // namespace halograd::ir
