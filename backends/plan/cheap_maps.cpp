// A map that is needed much later, as an activation's is by the backward pass, need not be kept if the tensors that it
// is made of are kept anyway.

#include "backends/plan/node_order.h"
#include "backends/plan/passes.h"
#include "backends/plan/units.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;

/// In vector instructions: about what fetching a vector from memory takes, twice.
constexpr std::int64_t costliest_formula = 64;
constexpr std::size_t most_sources = 2;
constexpr int shortest_wait = 4 * heavy_step;
/// In bytes. While all that waits fits the caches, reading it is quicker than any formula.
constexpr double least_waiting = 32e6;
constexpr double smallest_tensor = 64e3;

double bytes_of(const Node& node) { return static_cast<double>(element_count(node.shape) * size_of(node.type)); }

bool is_much_smaller(const Node& node, const Node& other) {
  return 3 * element_count(node.shape) <= element_count(other.shape);
}

class CheapMaps {
public:
  CheapMaps(const ir::EntryPoint& entry, Thrift thrift, PlanDecider& decider)
      : is_thrifty_(thrift != Thrift::None), nest_(entry), units_(nest_), depths_(units_.depths()) {
    for (const NodePtr& root : entry.roots()) pinned_.insert(root.get());
    double waiting = 0;
    for (int i = 0; i < units_.size(); ++i)
      waiting += !units_.node(i)->is_leaf() && !wait_of(i).readers.empty() ? bytes_of(*units_.node(i)) : 0;
    for (int i = 0; i < units_.size(); ++i) consider(i, waiting >= least_waiting, decider);
  }

  bool is_empty() const { return remade_.empty(); }

  NodePtr rebuild(const NodePtr& old, const ir::NewNodeOf& current) {
    Node node = *old;
    ir::NodeMap<NodePtr> copies;
    const std::vector<Expr> expressions = ir::rewrite(old->expressions(), [&](const Expr& e, std::vector<Expr> args) {
      const auto found = remade_.find(e->tensor.get());
      if (found == remade_.end() || !found->second.readers.contains(old.get()))
        return ir::with_args(e, std::move(args));
      Remade& remade = found->second;
      if (!needs_copy(*old, *e->tensor)) return ir::normalize(ir::inline_at(*remade.formula, args));
      if (!remade.copy) remade.copy = ir::make_node(ir::with_operands(*remade.formula, current));
      copies[remade.formula.get()] = remade.copy;
      return ir::make_read(remade.formula, std::move(args));
    });
    ir::set_expressions(node, expressions);
    return ir::make_node(ir::with_operands(node, [&](const NodePtr& operand) {
      return copies.contains(operand.get()) ? copies.at(operand.get()) : current(operand);
    }));
  }

private:
  /// The longest time for which nothing reads a tensor, and the readers after it.
  struct Wait {
    int from = 0;
    int until = 0;
    ir::NodeSet readers;
  };
  struct Remade {
    NodePtr formula; ///< a map of kept tensors
    ir::NodeSet readers;
    NodePtr copy;
  };

  static bool needs_copy(const Node& reader, const Node& map) { return is_repeated(map, reader); }

  Wait wait_of(int number) const {
    std::vector<int> times = {depths_[number]};
    for (const int reader : units_.readers(number)) times.push_back(depths_[reader]);
    std::ranges::sort(times);
    Wait wait;
    for (std::size_t i = 1; i < times.size(); ++i) {
      if (times[i] - times[i - 1] > std::max(wait.until - wait.from, shortest_wait)) wait = {times[i - 1], times[i]};
    }
    for (const int reader : units_.readers(number)) {
      if (wait.until > 0 && depths_[reader] >= wait.until) wait.readers.insert(units_.node(reader).get());
    }
    return wait;
  }

  /// Whether a tensor is in memory for most of the wait anyway.
  bool is_kept(const Node& node, const Wait& wait) const {
    if (node.is_leaf()) return !node.variable; // another reader would hold up a variable's update
    const std::vector<int>& readers = units_.readers(units_.number_of(node));
    return !remade_.contains(&node) &&
           std::ranges::any_of(readers, [&](int reader) { return 4 * depths_[reader] >= wait.from + 3 * wait.until; });
  }

  /// `value` in terms of tensors that are kept or much smaller than `map`. Undefined if that takes more than `room`
  /// maps.
  Expr from_kept(const Expr& value, const Node& map, const Wait& wait, int& room) const {
    const Expr result = ir::rewrite_one(value, [&](const Expr& e, std::vector<Expr> args) {
      if (!e->tensor || is_much_smaller(*e->tensor, map) || is_kept(*e->tensor, wait))
        return ir::with_args(e, std::move(args));
      room -= e->tensor->is_map() && nest_.loop_of(*e->tensor) < 0 ? 1 : 1000;
      const Expr own = room >= 0 ? from_kept(ir::inline_at(*e->tensor, args), map, wait, room) : Expr();
      return own.defined() ? own : e;
    });
    return room >= 0 ? result : Expr();
  }

  void consider(int number, bool is_worth_it, PlanDecider& decider) {
    const NodePtr& node = units_.node(number);
    if (!node->is_map() || node->shape.empty() || units_.unit_of(number) >= 0 || pinned_.contains(node.get())) return;
    const Wait wait = wait_of(number);
    const auto can_be_changed = [&](const Node* reader) {
      return units_.unit_of(units_.number_of(*reader)) < 0 && reader->base != node;
    };
    if (wait.readers.empty() || !std::ranges::all_of(wait.readers, can_be_changed)) return;
    int room = 8;
    Node formula = *node;
    formula.label = recomputed_label;
    formula.body = from_kept(node->body, *node, wait, room);
    if (!formula.body.defined()) return;
    formula.body = ir::normalize(formula.body);
    ir::NodeSet sources;
    for (const NodePtr& operand : ir::operands(formula)) {
      if (!is_much_smaller(*operand, *node)) sources.insert(operand.get());
    }
    if (cost_of({formula.body}) > costliest_formula || sources.size() > most_sources) return;
    const bool is_copied =
        std::ranges::any_of(wait.readers, [&](const Node* reader) { return needs_copy(*reader, *node); });
    const NodePtr made = ir::make_node(std::move(formula));
    const bool is_large = bytes_of(*node) >= smallest_tensor;
    if (decider.ask_flag(subject_of(is_copied ? "input of a product" : "map", {made}), "recompute",
                         is_thrifty_ || (is_worth_it && is_large), is_large))
      remade_[node.get()] = {made, wait.readers};
  }

  bool is_thrifty_;
  ir::LoopNest nest_;
  Units units_;
  std::vector<int> depths_;
  ir::NodeSet pinned_;
  ir::NodeMap<Remade> remade_;
};

} // namespace

ir::EntryPoint recompute_cheap_maps(const ir::EntryPoint& entry, Thrift thrift, PlanDecider& decider) {
  CheapMaps maps(entry, thrift, decider);
  return maps.is_empty() ? entry : inline_maps(ir::rebuilt(entry, std::bind_front(&CheapMaps::rebuild, &maps)));
}

} // namespace halograd::backend
