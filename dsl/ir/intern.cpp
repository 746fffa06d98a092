#include <bit>
#include <mutex>

#include "dsl/ir/support.h"

namespace halograd::ir {
namespace {

struct Hash {
  std::size_t operator()(const ExprNode* e) const {
    std::size_t hash = static_cast<std::size_t>(e->op) * 16 + static_cast<std::size_t>(e->type);
    const auto mix = [&](std::size_t part) { hash = std::rotl(hash ^ part, 23) * 0x9E3779B97F4A7C15U; };
    for (const Expr& arg : e->args) mix(std::hash<const void*>()(arg.get()));
    mix(std::bit_cast<std::uint64_t>(e->value.real));
    mix(e->value.integer);
    mix(e->dim.capacity());
    mix(std::hash<const void*>()(e->tensor.get()));
    return hash;
  }
};

struct Equal {
  bool operator()(const ExprNode* a, const ExprNode* b) const {
    return a->op == b->op && a->type == b->type && a->tensor == b->tensor && a->dim == b->dim &&
           a->value.integer == b->value.integer &&
           std::bit_cast<std::uint64_t>(a->value.real) == std::bit_cast<std::uint64_t>(b->value.real) &&
           std::ranges::equal(a->args, b->args, same);
  }
};

struct Table {
  std::mutex mutex;
  std::unordered_map<const ExprNode*, std::weak_ptr<const ExprNode>, Hash, Equal> live;
};

Table& table() {
  static auto* const instance = new Table; // never destroyed: users may hold tensors in statics
  return *instance;
}

/// Frees nested expressions in a loop, since recursion would overflow the stack on a deep graph.
void release(const ExprNode* node) {
  {
    const std::lock_guard lock(table().mutex);
    const auto found = table().live.find(node);
    if (found != table().live.end() && found->first == node) table().live.erase(found);
  }
  thread_local std::vector<const ExprNode*>* pending = nullptr;
  if (pending != nullptr) return pending->push_back(node);
  std::vector<const ExprNode*> queue{node};
  pending = &queue;
  while (!queue.empty()) {
    const ExprNode* next = queue.back();
    queue.pop_back();
    delete next;
  }
  pending = nullptr;
}

/// The range of an integer operation as if nothing overflowed, where that is known.
std::optional<Range> exact_range(const ExprNode& e) {
  if (e.op == Op::Const) return Range{e.value.integer, e.value.integer};
  if (e.op == Op::Index) return Range{0, e.dim.capacity() - 1};
  if (e.op == Op::Read && e.tensor->kind == Node::Kind::Length) return Range{1, e.tensor->capacity};
  if (e.op == Op::Read || is_float(e.args.back().type())) return std::nullopt;
  const Range a = e.args[e.op == Op::Select ? 1 : 0]->range;
  const Range b = e.args.back()->range;
  const bool positive_constant = b.low == b.high && b.low > 0;
  switch (e.op) {
  case Op::Cast:
  case Op::StopGradient: return a;
  case Op::Select: return Range{std::min(a.low, b.low), std::max(a.high, b.high)};
  case Op::Min: return Range{std::min(a.low, b.low), std::min(a.high, b.high)};
  case Op::Max: return Range{std::max(a.low, b.low), std::max(a.high, b.high)};
  case Op::Mod: return positive_constant ? std::optional(Range{0, b.low - 1}) : std::nullopt;
  case Op::And: return b.low >= 0 ? std::optional(Range{0, b.high}) : std::nullopt;
  case Op::Div:
    return positive_constant ? std::optional(Range{floor_div(a.low, b.low), floor_div(a.high, b.low)}) : std::nullopt;
  default: break;
  }
  if (!a.within(range_of(i32)) || !b.within(range_of(i32))) return std::nullopt; // keeps the rest within int64
  switch (e.op) {
  case Op::Neg: return Range{-a.high, -a.low};
  case Op::Add: return Range{a.low + b.low, a.high + b.high};
  case Op::Sub: return Range{a.low - b.high, a.high - b.low};
  case Op::Mul: {
    const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    return Range{low, high};
  }
  default: return std::nullopt;
  }
}

void derive(ExprNode& e) {
  e.has_index = e.op == Op::Index;
  e.has_read = e.op == Op::Read;
  for (const Expr& arg : e.args) {
    e.has_index |= arg->has_index;
    e.has_read |= arg->has_read;
  }
  e.range = range_of(e.type);
  if (is_float(e.type)) return;
  const std::optional<Range> exact = exact_range(e);
  e.wraps = !exact || !exact->within(e.range);
  if (!e.wraps) e.range = *exact;
}

} // namespace

Expr intern(ExprNode node) {
  derive(node);
  const std::lock_guard lock(table().mutex);
  if (const auto found = table().live.find(&node); found != table().live.end()) {
    if (auto existing = found->second.lock()) return Expr(std::move(existing));
    table().live.erase(found); // another thread is about to release it
  }
  std::shared_ptr<const ExprNode> shared(new ExprNode(std::move(node)), release);
  table().live.emplace(shared.get(), shared);
  return Expr(std::move(shared));
}

} // namespace halograd::ir
