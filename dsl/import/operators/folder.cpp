#include "dsl/import/operators/folder.h"

#include "dsl/interpreter/evaluate.h"
#include "halograd/interpreter.h"

#include <cmath>

namespace halograd::operators {
namespace {

using ir::Node;
using ir::NodePtr;
using ir::Op;

constexpr std::int64_t most_work = 1 << 14;
constexpr int deepest_chain = 100;
/// No length is this large, so any bound beyond it compares with them in the same way.
constexpr std::int64_t far = 1 << 30;

/// The same integer as an i32, if it is one or was made from one.
Expr as_i32(const Expr& e) {
  if (e->op == Op::Cast && e->type != boolean && e->args[0].type() == i32) return e->args[0];
  if (e->type == i32) return e;
  const double value = e->type == f32 ? e->value.real : static_cast<double>(e->value.integer);
  if (e->op == Op::Const && e->type != boolean && std::abs(value) <= far && value == std::floor(value))
    return ir::make_number(i32, static_cast<std::int64_t>(value));
  return {};
}

/// floor(e) as an i32, where `e` is a length times a simple fraction, as exporters compute the sizes of images.
Expr floor_of_scaled(const Expr& e) {
  if (e->op == Op::Neg) { // as in a ceiling
    const Expr& inner = e->args[0];
    if (inner->args.size() != 2 || !as_i32(inner->args[0]).defined()) return {};
    return floor_of_scaled(ir::with_args(inner, {cast(-as_i32(inner->args[0]), f32), inner->args[1]}));
  }
  if ((e->op != Op::Div && e->op != Op::Mul) || e->args[1]->op != Op::Const || !as_i32(e->args[0]).defined()) return {};
  const Expr divisor = as_i32(e->op == Op::Div ? e->args[1] : 1.0 / e->args[1]);
  return divisor.defined() ? as_i32(e->args[0]) / divisor : Expr();
}

Expr decided(const Expr& e) {
  const auto holds = [](const Expr& condition) { return ir::is_const(ir::normalize(condition), 1); };
  const Expr& a = e->args.empty() ? e : e->args.front();
  const Expr& b = e->args.empty() ? e : e->args.back();
  if ((e->op == Op::Min || e->op == Op::Max) && (holds(a <= b) || holds(b <= a)))
    return holds(a <= b) == (e->op == Op::Min) ? a : b;
  if (e->op == Op::Abs && holds(a >= 0)) return a;
  if (e->op == Op::Equal && a.type() == i32 && (holds(a < b) || holds(b < a) || ir::same(a, b)))
    return ir::make_number(boolean, ir::same(a, b) ? 1 : 0);
  if (e->op == Op::Div || e->op == Op::Mod) {
    Folder::Product dividend;
    Folder::Product divisor;
    dividend.multiply(a);
    divisor.multiply(b);
    if (const auto quotient = dividend.over(divisor))
      return e->op == Op::Div ? quotient->formula() : ir::make_number(i32, 0);
  }
  return ir::normalize(e);
}

/// One operation on formulas. Files compute shapes in i64 or f32, but only i32 arithmetic can be reasoned about.
Expr applied(const Expr& old, const std::vector<Expr>& args) {
  Expr e = old->op == Op::StopGradient ? args[0] : ir::with_args(old, args);
  if (e->op == Op::Const) return e->type == f32 ? ir::make_const(f32, {.real = static_cast<float>(e->value.real)}) : e;
  if (e->op == Op::Select && e->type == i64 && as_i32(e->args[1]).defined() && as_i32(e->args[2]).defined())
    return cast(select(e->args[0], as_i32(e->args[1]), as_i32(e->args[2])), i64);
  if (e->op == Op::Read || e->op == Op::Select || e->args.empty() || e->args.back().type() == boolean) return e;
  const bool is_real = e->args.back().type() == f32;
  if (is_real && (e->op == Op::Floor || (e->op == Op::Cast && e->type != boolean))) {
    const Expr whole = as_i32(e->args[0]).defined() ? as_i32(e->args[0]) : floor_of_scaled(e->args[0]);
    if (whole.defined() && (e->op == Op::Floor || whole->range.low >= 0 || e->args[0]->op == Op::Cast))
      return cast(decided(whole), e->type);
  }
  const bool compares = e->op == Op::Min || e->op == Op::Max || ir::info(e->op).gives_bool;
  const bool is_exact =
      e->op == Op::Add || e->op == Op::Sub || e->op == Op::Mul || e->op == Op::Neg || e->op == Op::Abs;
  if (e->op == Op::Cast) return as_i32(e->args[0]).defined() ? cast(as_i32(e->args[0]), e->type) : e;
  if (e->op == Op::IsFinite || !(compares || is_exact || (!is_real && (e->op == Op::Div || e->op == Op::Mod))))
    return e;
  std::vector<Expr> narrow;
  bool is_clamped = false;
  for (const Expr& arg : e->args) {
    const std::optional<std::int64_t> number = ir::as_integer(arg);
    is_clamped |= number && (*number > far || *number < -far);
    narrow.push_back(number && compares ? ir::make_number(i32, std::clamp(*number, -far, far)) : as_i32(arg));
    if (!narrow.back().defined()) return e;
  }
  const Expr result = decided(ir::make_op(e->op, e->type == boolean ? boolean : i32, narrow));
  const bool is_beyond = is_clamped && e->type != boolean && (result->range.low <= -far || result->range.high >= far);
  return is_beyond || (is_clamped && result->has_read && e->type == boolean) ? e : cast(result, e->type);
}

} // namespace

void Folder::Product::multiply(const Expr& formula) {
  if (formula->op == Op::Mul) {
    multiply(formula->args[0]);
    return multiply(formula->args[1]);
  }
  if (const std::optional<std::int64_t> value = ir::as_integer(formula)) {
    if (__builtin_mul_overflow(number, *value, &number) || number == INT64_MIN) fail("a shape has too many elements");
    return;
  }
  // The batch goes first, and then the axes in the order in which they were declared.
  const auto age = [](const Expr& e) {
    return !e->tensor ? INT64_MAX : e->tensor->name.empty() ? 0 : e->tensor->serial;
  };
  factors.insert(std::ranges::upper_bound(factors, age(formula), {}, age), formula);
}

std::optional<Folder::Product> Folder::Product::over(const Product& divisor) const {
  if (divisor.number <= 0 || number % divisor.number != 0) return std::nullopt;
  Product quotient{number / divisor.number, factors};
  for (const Expr& factor : divisor.factors) {
    if (!ir::contains(quotient.factors, factor)) return std::nullopt;
    quotient.factors = without(quotient.factors, ir::position_of(quotient.factors, factor));
  }
  return quotient;
}

Expr Folder::Product::formula() const {
  Expr all = ir::make_number(i32, 1);
  for (const Expr& factor : factors) all = all * factor;
  return all * number;
}

bool Folder::Product::operator==(const Product& other) const {
  return number == other.number && std::ranges::is_permutation(factors, other.factors, ir::same);
}

void Folder::set_batch(const Dim& batch, bool is_fixed) {
  is_batch_fixed_ = is_fixed;
  formula(batch);
}

Folder::Source Folder::source_of(const NodePtr& node) {
  using Role = ir::Variable::Role;
  const auto operands = [&](const NodePtr& one) {
    return sources_.contains(one) ? std::vector<NodePtr>() : ir::operands(*one);
  };
  for (const NodePtr& one : ir::children_first(std::vector{node}, operands)) {
    if (sources_.contains(one)) continue;
    Source source = Source::Data;
    if (one->kind == Node::Kind::Compute || one->kind == Node::Kind::Length || stand_ins_.contains(one))
      source = Source::Literals;
    if (one->kind == Node::Kind::Variable && one->variable->role == Role::Literal) source = Source::Literals;
    if (one->kind == Node::Kind::Variable && one->variable->role == Role::Constant && !one->variable->data.empty())
      source = Source::NamedConstants;
    if (!stand_ins_.contains(one)) {
      for (const NodePtr& operand : ir::operands(*one)) source = std::max(source, sources_.at(operand));
    }
    sources_[one] = source;
  }
  return sources_.at(node);
}

Expr Folder::evaluated(const Expr& e, int depth) {
  return ir::rewrite_one(e, [&](const Expr& old, const std::vector<Expr>& args) {
    --work_left_;
    return old->op == Op::Read ? element(old->tensor, args, depth + 1) : applied(old, args);
  });
}

Expr Folder::reduced(const NodePtr& node, const Indices& at, int depth) {
  const Shape over = part(node->domain, std::ssize(at));
  if (element_count(over) > most_elements || std::ranges::any_of(over, &Dim::is_counted))
    return ir::make_read(node, at);
  Expr total;
  ir::for_each_point(capacities(over), {}, {}, [&](const ir::Point& point, std::int64_t) {
    const Expr term = evaluated(ir::inline_at(*node, joined(at, Indices(point.begin(), point.end()))), depth);
    total = total.defined() ? ir::make_op(ir::combiner(node->reducer), node->type, {total, term}) : term;
  });
  return evaluated(total, depth);
}

Expr Folder::element(const NodePtr& node, const Indices& at, int depth) {
  if (const auto found = stand_ins_.find(node); found != stand_ins_.end()) {
    const bool is_fixed = is_batch_fixed_ && node->kind == Node::Kind::BatchCount;
    return is_fixed ? ir::make_number(i32, found->second->capacity) : ir::make_read(found->second, {});
  }
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    const std::optional<std::int64_t> index = ir::as_integer(at[axis]);
    if (!index || *index < 0 || *index >= node->shape[axis].capacity()) return ir::make_read(node, at);
    position = position * node->shape[axis].capacity() + *index;
  }
  if (node->kind == Node::Kind::Variable && source_of(node) != Source::Data) {
    std::vector<std::byte> bytes(size_of(node->type));
    node->variable->data.read(position * std::ssize(bytes) % node->variable->data.size(), bytes);
    return ir::make_const(node->type, Array::from_bytes(node->type, bytes).elements[0]);
  }
  if (node->kind != Node::Kind::Compute || depth > deepest_chain || work_left_ < 0) return ir::make_read(node, at);
  if (node->is_map()) return evaluated(ir::inline_at(*node, at), depth);
  return source_of(node) == Source::Data ? ir::make_read(node, at) : reduced(node, at, depth);
}

std::vector<Expr> Folder::elements(const Tensor& x) {
  work_left_ = most_work;
  std::vector<Expr> all;
  ir::for_each_point(capacities(x.shape()), {}, {}, [&](const ir::Point& point, std::int64_t) {
    all.push_back(element(x.node(), Indices(point.begin(), point.end()), 0));
  });
  return all;
}

bool Folder::depends_on_data(const Expr& formula) const {
  return std::ranges::any_of(ir::postorder({formula}),
                             [](const Expr& e) { return e->tensor && e->tensor->kind != Node::Kind::Length; });
}

Tensor Folder::folded(const Tensor& x) {
  if (element_count(x.shape()) > most_elements || std::ranges::any_of(x.shape(), &Dim::is_counted) ||
      x.node()->is_leaf() || source_of(x.node()) != Source::Literals)
    return x;
  const std::vector<Expr> all = elements(x);
  return std::ranges::any_of(all, [&](const Expr& e) { return depends_on_data(e); }) ? x
                                                                                     : tensor(x.shape(), x.type(), all);
}

std::vector<Expr> Folder::formulas(const Tensor& x) {
  if (element_count(x.shape()) > most_work / 4 || std::ranges::any_of(x.shape(), &Dim::is_counted))
    fail(fmt::format("a tensor of shape {} cannot be a shape, a list of axes or a setting", to_string(x.shape())));
  return elements(x);
}

std::optional<double> Folder::only_value(const Tensor& x) {
  if (element_count(x.shape()) > 1 || source_of(x.node()) != Source::Literals) return std::nullopt;
  const Expr value = cast(elements(x)[0], f32);
  return value->op == Op::Const ? std::optional(value->value.real) : std::nullopt;
}

Expr Folder::formula(const Dim& dim) {
  const Expr length = dim;
  const bool has_no_range = dim.is_counted() && dim.count()->kind != Node::Kind::Length &&
                            ir::contains(ir::postorder({length}), ir::make_read(dim.count(), {}));
  if (has_no_range && !stand_ins_.contains(dim.count())) {
    stand_ins_[dim.count()] =
        ir::make_node({.kind = Node::Kind::Length, .type = i32, .capacity = dim.capacity() / dim.scale()});
    sources_.erase(dim.count());
  }
  const Expr result = simplified(length);
  if (result->has_read) dims_.try_emplace(result.get(), result, dim);
  return result;
}

Expr Folder::simplified(const Expr& formula) {
  work_left_ = most_work;
  const Expr result = evaluated(formula, 0);
  return result.type() != f32 && as_i32(result).defined() ? as_i32(result) : result;
}

Expr Folder::for_body(const Expr& formula) const {
  return ir::rewrite_one(formula, [&](const Expr& old, std::vector<Expr> args) {
    const auto own = std::ranges::find_if(stand_ins_, [&](const auto& item) { return item.second == old->tensor; });
    return own != stand_ins_.end() ? ir::make_read(own->first, {}) : ir::with_args(old, std::move(args));
  });
}

/// A formula's range can be far too wide, as that of n - n / 2 is, so it is tried at every value if those are few.
std::int64_t Folder::largest(const Expr& formula) const {
  std::vector<Expr> lengths = ir::postorder({formula});
  std::erase_if(lengths, [](const Expr& e) { return !e->tensor; });
  const ir::Affine form(formula);
  const bool is_linear = std::ranges::all_of(form.terms, [](const auto& term) { return term.expr->op == Op::Read; });
  Shape limits;
  for (const Expr& length : lengths) limits.emplace_back(length->tensor->capacity);
  if (is_linear || element_count(limits) > most_work) {
    if (formula->wraps && formula->op != Op::Read)
      fail("a length is computed from others in a way that has no known bound");
    return formula->range.high;
  }
  std::int64_t most = 0;
  ir::for_each_point(capacities(limits), {}, {}, [&](const ir::Point& point, std::int64_t) {
    std::vector<Expr> values;
    for (const std::int64_t n : point) values.push_back(ir::make_number(i32, n + 1));
    most = std::max(most, ir::as_integer(ir::substitute(formula, lengths, values)).value_or(0));
  });
  return most;
}

Dim Folder::dim(const Expr& formula) {
  const Expr length = simplified(formula);
  if (const std::optional<std::int64_t> number = ir::as_integer(length)) return *number;
  if (depends_on_data(length) || length.type() != i32) fail("a shape depends on the data");
  if (const auto known = dims_.find(length.get()); known != dims_.end()) return known->second.second;
  Product product;
  product.multiply(length);
  const std::int64_t scale = std::exchange(product.number, 1);
  const Expr unit = product.formula();
  const NodePtr count = for_body(unit)->tensor;
  const Dim plain = count ? Dim::with_count(count, largest(unit)) : ir::derived_dim(for_body(unit), largest(unit));
  check_shape({plain, scale});
  return dims_.try_emplace(length.get(), length, plain.times(scale)).first->second.second;
}

Tensor Folder::tensor(const Shape& shape, DType type, const std::vector<Expr>& formulas) const {
  const bool is_uniform = std::ranges::all_of(formulas, [&](const Expr& e) { return ir::same(e, formulas[0]); });
  if (!is_uniform && std::ranges::none_of(formulas, [](const Expr& e) { return e->has_read; })) {
    Array values{type, {}};
    for (const Expr& e : formulas) values.elements.push_back(cast(e, type)->value);
    return constant(shape, type, values.bytes());
  }
  return Tensor(ir::make_map(shape, [&](const Indices& at) {
    Expr chosen = cast(for_body(formulas.back()), type);
    for (std::int64_t i = std::ssize(formulas) - 2; i >= 0; --i)
      chosen = select(ir::row_major_position(at, shape) == i, cast(for_body(formulas[i]), type), chosen);
    return chosen;
  }));
}

} // namespace halograd::operators
