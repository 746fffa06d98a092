#include "dsl/interpreter/random_inputs.h"

#include <algorithm>
#include <cmath>

#include "dsl/ir/support.h"
#include "halograd/interpreter.h"

namespace halograd {

namespace {

using ir::Node;
using ir::NodePtr;

struct Limit {
  std::int64_t value = INT64_MAX;
  bool is_of_length = false;
};

Limit limit_of(const ir::EntryPoint& entry, const NodePtr& input, std::span<const std::int64_t> lengths) {
  const std::vector<NodePtr> order = ir::topological_order(entry.roots());
  const auto after = [&](const std::function<bool(const NodePtr&)>& is_source) {
    ir::NodeSet sources;
    for (const NodePtr& node : order) {
      if (is_source(node)) sources.insert(node.get());
    }
    return ir::downstream_of(std::move(sources), order, ir::operands);
  };
  const auto is_unique = [](const NodePtr& node) { return node->kind == Node::Kind::Unique; };
  const ir::NodeSet dependent = after([&](const NodePtr& node) { return node == input; });
  const ir::NodeSet from_unique = after(is_unique);
  const ir::NodeSet from_sum = after([](const NodePtr& node) { return node->reducer == ir::Reducer::Sum; });
  const auto with_lengths = [&](const Expr& e, std::vector<Expr> args) {
    const auto axis = std::ranges::find(entry.lengths, e->tensor);
    if (axis == entry.lengths.end()) return ir::with_args(e, std::move(args));
    return ir::make_number(i32, lengths.empty() ? e->tensor->capacity : lengths[axis - entry.lengths.begin()]);
  };
  Limit limit;
  for (const ir::Check& check : entry.checks) {
    if (!check.position || check.limit->is_leaf() || !dependent.contains(check.position.get())) continue;
    // A limit from a unique's count or capacity does not bound the ids that went into the unique, nor does the limit of
    // a length bound what was added up for it.
    if (from_unique.contains(check.limit.get()) || std::ranges::any_of(ir::operands(*check.position), is_unique) ||
        (ir::is_length_check(check) && from_sum.contains(check.position.get())))
      continue;
    limit.value = std::min(limit.value, ir::as_integer(ir::rewrite_one(check.limit->body, with_lengths)).value_or(1));
    limit.is_of_length |= ir::is_length_check(check) && !from_unique.contains(check.position.get());
  }
  if (limit.value == INT64_MAX) limit.value = 0;
  return limit;
}

} // namespace

std::int64_t id_limit(const ir::EntryPoint& entry, const NodePtr& input) { return limit_of(entry, input, {}).value; }

void fill_at_random(const ir::EntryPoint& entry, const NodePtr& input, std::span<std::byte> bytes,
                    std::mt19937_64& random, std::span<const std::int64_t> lengths) {
  constexpr std::size_t longest_piece = 1 << 14;
  const bool is_real = is_float(input->type);
  const Limit own = is_real || input->type == boolean ? Limit{0} : limit_of(entry, input, lengths);
  const auto limit = static_cast<double>(own.value > 0 ? own.value : input->type == u8 ? 256 : 2);
  std::uniform_real_distribution<double> draw(is_real            ? 0.01
                                              : own.is_of_length ? limit - 1
                                                                 : 0,
                                              is_real ? 0.99 : limit);
  for (auto next = bytes.begin(); next != bytes.end();) {
    std::vector<double> piece(std::min<std::size_t>(longest_piece, (bytes.end() - next) / size_of(input->type)));
    std::ranges::generate(piece, [&] { return is_real ? draw(random) : std::floor(draw(random)); });
    next = std::ranges::copy(Array::of(input->type, piece).bytes(), next).out;
  }
}

} // namespace halograd
