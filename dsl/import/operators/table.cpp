#include "dsl/import/operators/table.h"

#include <fmt/ranges.h>

#include <numeric>

namespace halograd::operators {
namespace {

const std::map<std::string_view, Rule>& all_rules() {
  static const std::map<std::string_view, Rule> rules = [] {
    std::map<std::string_view, Rule> all;
    for (const auto list : {attention_rules, elementwise_rules, indexing_rules, norm_rules, product_rules,
                            quantization_rules, recurrent_rules, reduction_rules, resampling_rules, sequence_rules,
                            shape_rules, signal_rules, slice_rules, window_rules}) {
      for (const Rule& rule : list()) all.emplace(rule.name, rule);
    }
    return all;
  }();
  return rules;
}

template <class T> const T& first_of(const std::vector<T>& items, std::string_view name) {
  if (items.empty()) fail(fmt::format("its attribute '{}' has the wrong type", name));
  return items.front();
}

} // namespace

std::optional<Type> Type::of(std::int64_t code) {
  static const std::map<std::string, Type> types = {{"f32", {f32}},
                                                    {"f16", {f32}},
                                                    {"bf16", {f32}},
                                                    {"f64", {f32}},
                                                    {"u8", {u8}},
                                                    {"i32", {i32}},
                                                    {"u32", {u32}},
                                                    {"i64", {i64}},
                                                    {"bool", {boolean}},
                                                    {"i8", {i32, {INT8_MIN, INT8_MAX}}},
                                                    {"i16", {i32, {INT16_MIN, INT16_MAX}}},
                                                    {"u16", {i32, {0, UINT16_MAX}}}};
  const auto found = types.find(name_of(code));
  return found != types.end() ? std::optional(found->second) : std::nullopt;
}

std::string Type::name_of(std::int64_t code) {
  constexpr auto names =
      std::to_array({"undefined", "f32", "u8",  "i8",  "u16", "i16",       "i32",        "i64",  "string",
                     "bool",      "f16", "f64", "u32", "u64", "complex64", "complex128", "bf16", "f8",
                     "f8",        "f8",  "f8",  "u4",  "i4",  "f4",        "f8",         "u2",   "i2"});
  return code >= 0 && code < std::ssize(names) ? names.at(code) : fmt::format("type {}", code);
}

Value::Value(Tensor x) : kind(x.defined() ? Kind::Dense : Kind::None), tensor(std::move(x)) {
  if (tensor.defined()) type = {tensor.type()};
}

Value::Value(const Tensor& x, const Type& wanted)
    : kind(Kind::Dense), tensor(x.type() == wanted.held ? x : cast(x, wanted.held)), type(wanted), is_typed(true) {
  if (wanted.is_narrow())
    tensor = ((tensor - wanted.range.low) & (wanted.range.high - wanted.range.low)) + wanted.range.low;
}

Value Value::empty(Shape shape, const Type& type) {
  Value value;
  value.kind = Kind::Empty;
  value.type = type;
  value.empty_shape = std::move(shape);
  return value;
}

Value Value::sequence(std::vector<Value> items) {
  Value value;
  value.kind = Kind::Sequence;
  value.items = std::move(items);
  return value;
}

const Shape& Value::shape() const {
  if (kind != Kind::Dense && kind != Kind::Empty) fail("it takes a tensor, and gets a sequence or nothing");
  return kind == Kind::Dense ? tensor.shape() : empty_shape;
}

const Value& Call::value(int number) const {
  if (!has(number)) fail(fmt::format("it lacks its input {}", number));
  return inputs[number];
}

Tensor Call::input(int number) const {
  const Shape& shape = value(number).shape();
  if (inputs[number].kind == Value::Kind::Empty)
    fail(fmt::format("its input {} has the shape {}, and halograd computes nothing on a tensor without elements",
                     number, to_string(shape)));
  return inputs[number].tensor;
}

Tensor Call::optional(int number) const {
  return has(number) && inputs[number].kind != Value::Kind::Empty ? input(number) : Tensor();
}

Tensor Call::scalar(int number) const { return reshape(input(number), {}); }

std::vector<Expr> Call::formulas(int number) const {
  const Tensor x = optional(number);
  return x.defined() ? folder.formulas(x) : std::vector<Expr>();
}

std::vector<double> Call::reals(int number) const {
  std::vector<double> values;
  for (const Expr& e : formulas(number)) {
    if (e->op != ir::Op::Const)
      fail(fmt::format("its input {} must be a constant, but depends on the data or on a run-time length", number));
    values.push_back(cast(e, f32)->value.real);
  }
  return values;
}

Numbers Call::numbers(int number) const {
  Numbers values;
  for (const Expr& e : formulas(number)) {
    if (e->op != ir::Op::Const) reals(number);
    values.push_back(cast(e, i64)->value.integer);
  }
  return values;
}

std::int64_t Call::number(int number) const {
  const Numbers all = numbers(number);
  if (all.size() != 1) fail(fmt::format("its input {} must be one number", number));
  return all[0];
}

Shape Call::shape(int number) const {
  Shape dims;
  value(number);
  for (const Expr& e : formulas(number)) dims.push_back(folder.dim(cast(e, i64)));
  if (dims.size() > max_rank) check_shape(dims);
  return dims;
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  if (has(name)) return first_of(attributes.find(name)->second.integers, name);
  if (!otherwise) fail(fmt::format("it lacks its attribute '{}'", name));
  return *otherwise;
}

Numbers Call::integers(std::string_view name, const Numbers& otherwise) const {
  return has(name) ? attributes.find(name)->second.integers : otherwise;
}

double Call::real(std::string_view name, double otherwise) const {
  return has(name) ? first_of(attributes.find(name)->second.reals, name) : otherwise;
}

std::string Call::choice(std::string_view name, const std::vector<std::string>& allowed) const {
  const std::string& chosen = has(name) ? first_of(attributes.find(name)->second.texts, name) : allowed.front();
  if (std::ranges::count(allowed, chosen) == 0)
    fail(fmt::format("its {} is '{}', and halograd has {}", name, chosen, fmt::join(allowed, ", ")));
  return chosen;
}

Type Call::type(std::string_view name, const Type& otherwise) const {
  if (integer(name, 0) == 0) return otherwise;
  const std::optional<Type> found = Type::of(integer(name));
  if (!found) fail(fmt::format("it makes a tensor of {}, which is not supported", Type::name_of(integer(name))));
  return *found;
}

int Call::axis(const Tensor& x, std::int64_t otherwise) const {
  return axis_among(integer("axis", otherwise), x.rank());
}

const Rule* find_rule(std::string_view name) {
  const auto found = all_rules().find(name);
  return found != all_rules().end() ? &found->second : nullptr;
}

std::vector<Value> apply_operator(std::string_view name, const Call& call) {
  std::vector<Value> results = all_rules().at(name).apply(call).values;
  const auto narrow = std::ranges::find_if(call.inputs, [](const Value& x) { return x.type.is_narrow(); });
  for (Value& result : results) {
    if (result.kind != Value::Kind::Dense) continue;
    if (narrow != call.inputs.end() && !result.is_typed && result.type.held == i32)
      result = Value(result.tensor, narrow->type);
    result.tensor = call.folder.folded(result.tensor);
  }
  return results;
}

int axis_among(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) fail(fmt::format("there is no axis {} among {}", axis, rank));
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> axes_among(const Numbers& axes, std::int64_t rank) {
  std::vector<int> all;
  for (const std::int64_t axis : axes) {
    if (std::ranges::count(all, axis_among(axis, rank)) > 0) fail(fmt::format("it names axis {} twice", axis));
    all.push_back(axis_among(axis, rank));
  }
  return all;
}

std::vector<int> axes_from(int begin, int end) {
  std::vector<int> all(std::max(end - begin, 0));
  std::iota(all.begin(), all.end(), begin);
  return all;
}

void require_rank(const Tensor& x, int least, int most) {
  if (x.rank() >= least && x.rank() <= most) return;
  fail(fmt::format("it gets shape {}, and needs {} axes", to_string(x.shape()),
                   least == most ? std::to_string(least) : fmt::format("{} to {}", least, most)));
}

std::int64_t positive(std::int64_t number, std::string_view what) {
  constexpr std::int64_t most = 1 << 28;
  if (number < 1 || number > most)
    fail(fmt::format("its {} is {}, and must be positive and at most 2^28", what, number));
  return number;
}

Tensor along(const Tensor& x, int axis, int rank) {
  return reshape(x, with(Shape(rank, 1), axis, element_count(x.shape())));
}

Tensor moved_axis(const Tensor& x, int from, int to) {
  from = x.axis(from);
  return from == x.axis(to) ? x : permute(x, inserted(without(axes_from(0, x.rank()), from), x.axis(to), from));
}

} // namespace halograd::operators
