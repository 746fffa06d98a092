// Sequences and optional values. Both exist only while a model is imported, so their lengths and positions must follow
// from constants.

#include "dsl/import/operators/table.h"

namespace halograd::operators {
namespace {

constexpr std::int64_t longest_sequence = 4096;

const std::vector<Value>& items_of(const Call& call) {
  if (call.value(0).kind != Value::Kind::Sequence) fail("its first input is no sequence");
  return call.value(0).items;
}

Value checked_sequence(std::vector<Value> items) {
  if (std::ssize(items) > longest_sequence) fail(fmt::format("a sequence has more than {} tensors", longest_sequence));
  for (const Value& item : items) item.shape();
  return Value::sequence(std::move(items));
}

int item_position(const Call& call, int input, std::int64_t places) {
  const std::int64_t given = call.has(input) ? call.number(input) : places - 1;
  const std::int64_t position = given < 0 ? given + std::ssize(items_of(call)) : given;
  if (position < 0 || position >= places)
    fail(fmt::format("a sequence of {} has no position {}", items_of(call).size(), given));
  return static_cast<int>(position);
}

Results split_to_sequence(const Call& call) {
  const int axis = call.axis(call.input(0), 0);
  const bool is_listed = call.has(1) && call.input(1).rank() > 0;
  const Tensor x = is_listed ? call.input(0) : with_full_axis(call.input(0), axis);
  std::vector<Expr> sizes = call.formulas(1);
  if (!is_listed) {
    const std::int64_t each = call.has(1) ? positive(call.number(1), "length of a part") : 1;
    sizes.assign(std::min(ir::ceil_div(x.dim(axis).capacity(), each), longest_sequence + 1), each);
  }
  std::vector<Value> items;
  Expr begin = 0;
  for (const Expr& size : sizes) {
    const Expr end = call.folder.simplified(cast(begin, i64) + size);
    Value& item = items.emplace_back(sliced(call.folder, x, axis, std::exchange(begin, end), end));
    if (!call.has(1) && !call.flag("keepdims", true)) item.tensor = squeeze(item.tensor, axis);
    item.type = call.value(0).type;
  }
  return checked_sequence(std::move(items));
}

Results concat_from_sequence(const Call& call) {
  std::vector<Value> items = items_of(call);
  for (Value& item : items) {
    if (call.flag("new_axis"))
      item.tensor = unsqueeze(item.tensor, axis_among(call.integer("axis"), item.tensor.rank() + 1));
  }
  return concatenated(items, call.integer("axis"));
}

} // namespace

Rules sequence_rules() {
  return {{"SequenceEmpty", [](const Call&) { return Value::sequence({}); }},
          {"SequenceConstruct", [](const Call& c) { return checked_sequence(c.inputs); }},
          {"SequenceLength", [](const Call& c) { return full({}, ir::make_number(i64, std::ssize(items_of(c)))); }},
          {"SequenceAt", [](const Call& c) { return items_of(c)[item_position(c, 1, std::ssize(items_of(c)))]; }},
          {"SequenceErase",
           [](const Call& c) {
             return Value::sequence(without(items_of(c), item_position(c, 1, std::ssize(items_of(c)))));
           }},
          {"SequenceInsert",
           [](const Call& c) {
             return checked_sequence(
                 inserted(items_of(c), item_position(c, 2, std::ssize(items_of(c)) + 1), c.value(1)));
           }},
          {"SplitToSequence", split_to_sequence},
          {"ConcatFromSequence", concat_from_sequence},
          {"Optional", [](const Call& c) { return c.has(0) ? c.value(0) : Value(); }},
          {"OptionalGetElement", [](const Call& c) { return c.value(0); }},
          {"OptionalHasElement", [](const Call& c) { return full({}, c.has(0)); }}};
}

} // namespace halograd::operators
