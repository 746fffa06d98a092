#include <algorithm>

#include "backends/plan/passes.h"
#include "halograd/error.h"

namespace halograd::backend {
namespace {

/// Whether a group reads the variable only at the element that it is about to overwrite with `update.value`.
bool can_overwrite(const Group& group, const ir::EntryPoint::Update& update) {
  const auto reads_it = [&](const Expr& read) { return read->tensor->variable == update.variable; };
  const auto is_at_store = [&](const Expr& read) {
    if (!update.value->is_assigning_scatter()) return group.is_aligned(read);
    const Group::Store& store = *std::ranges::find(group.stores, update.value, &Group::Store::node);
    return update.value->base->variable == update.variable && std::ranges::equal(read->args, store.at, ir::same);
  };
  return std::ranges::none_of(group.inner_reads(), reads_it) &&
         std::ranges::all_of(group.outer_reads(),
                             [&](const Expr& read) { return !reads_it(read) || is_at_store(read); });
}

bool run_together(const Group& a, const Group& b) {
  return a.blocks >= 0 ? a.blocks == b.blocks : !a.loops.empty() && !b.loops.empty() && a.loops[0] == b.loops[0];
}

class Sorter {
public:
  explicit Sorter(const FusedEntry& fused)
      : groups_(fused.groups.size()), items_(groups_ + fused.entry.checks.size()),
        checks_left_(fused.entry.checks.size()) {
    ir::NodeMap<std::size_t> producer;
    for (std::size_t i = 0; i < groups_; ++i) {
      for (const Group::Store& store : fused.groups[i].stores) producer[store.node.get()] = i;
    }
    // The first group of a loop, or of a fusion group over blocks, stands for all of them.
    std::vector<std::size_t> unit_of(groups_);
    std::vector<std::vector<ir::NodePtr>> operands(items_.size());
    for (std::size_t i = 0; i < groups_; ++i) {
      unit_of[i] = i > 0 && run_together(fused.groups[i - 1], fused.groups[i]) ? unit_of[i - 1] : i;
      items_[unit_of[i]].extent = i + 1 - unit_of[i];
      std::ranges::copy(fused.groups[i].operands(), std::back_inserter(operands[unit_of[i]]));
    }
    for (std::size_t i = 0; i < items_.size(); i += items_[i].extent) {
      std::set<std::size_t> needs;
      for (const ir::NodePtr& node : i < groups_ ? operands[i] : nodes_of(fused.entry.checks[i - groups_])) {
        if (!node->is_leaf()) needs.insert(unit_of[producer.at(node.get())]);
        // Outside its loop, a carry is complete only with its `next`.
        if (node->kind == ir::Node::Kind::Carry) needs.insert(unit_of[producer.at(fused.loops.next_of(*node).get())]);
        if (node->variable && items_[i].reads.insert(node->variable.get()).second)
          ++readers_left_[node->variable.get()];
      }
      needs.erase(i);
      if (i > groups_) needs.insert(i - 1); // the first failure is the one reported
      items_[i].waiting_for = needs.size();
      for (const std::size_t need : needs) items_[need].dependents.push_back(i);
      if (needs.empty()) ready_.insert(i);
    }
    // An update that a check depends on cannot wait for the checks. Trying would hold back every other update too.
    std::vector<bool> precedes_check(items_.size(), true);
    for (std::size_t i = groups_; i-- > 0;)
      precedes_check[i] = std::ranges::any_of(items_[i].dependents, [&](std::size_t d) { return precedes_check[d]; });
    for (const ir::EntryPoint::Update& update : fused.entry.updates) {
      const std::size_t group = producer.at(update.value.get());
      // Nor should others wait for a scalar, which is copied in no time.
      const bool holds_up_others = update.variable->shape.empty() && fused.groups[group].axes.empty() &&
                                   fused.groups[group].reduced.empty() && !items_[group].dependents.empty();
      if (!precedes_check[group] && !holds_up_others && can_overwrite(fused.groups[group], update))
        items_[group].overwrites.push_back({update.variable.get(), update.value.get()});
    }
  }

  Ordering run() {
    while (!ready_.empty()) {
      const bool check_is_ready = *ready_.rbegin() >= groups_;
      auto next = check_is_ready ? std::prev(ready_.end())
                                 : std::ranges::find_if(ready_, [&](std::size_t i) { return blocked_size(i) == 0; });
      // If no remaining update can be made in place, the cheapest one is computed apart and copied later.
      if (next == ready_.end()) next = std::ranges::min_element(ready_, {}, [&](auto i) { return blocked_size(i); });
      emit(*next);
    }
    if (result_.sequence.size() != items_.size()) throw InternalError("the kernels depend on each other in a circle");
    return result_;
  }

private:
  struct Overwrite {
    const ir::Variable* variable;
    const ir::Node* value;
  };
  struct Item {
    std::size_t extent = 1; ///< the groups that it stands for
    std::size_t waiting_for = 0;
    std::vector<std::size_t> dependents;
    std::set<const ir::Variable*> reads;
    std::vector<Overwrite> overwrites;
  };

  bool is_blocked(const Item& item, const Overwrite& overwrite) {
    return checks_left_ > 0 || readers_left_[overwrite.variable] > item.reads.count(overwrite.variable);
  }

  std::int64_t blocked_size(std::size_t i) {
    std::int64_t size = 0;
    for (const Overwrite& overwrite : items_[i].overwrites) {
      if (is_blocked(items_[i], overwrite)) size += element_count(overwrite.variable->shape);
    }
    return size;
  }

  void emit(std::size_t i) {
    const Item& item = items_[i];
    for (const Overwrite& overwrite : item.overwrites) {
      if (!is_blocked(item, overwrite)) result_.in_place.insert(overwrite.value);
    }
    for (std::size_t n = 0; n < item.extent; ++n) result_.sequence.push_back(i + n);
    ready_.erase(i);
    if (i >= groups_) --checks_left_;
    for (const ir::Variable* variable : item.reads) --readers_left_[variable];
    for (const std::size_t dependent : item.dependents) {
      if (--items_[dependent].waiting_for == 0) ready_.insert(dependent);
    }
  }

  std::size_t groups_;
  std::vector<Item> items_;
  std::size_t checks_left_;
  std::map<const ir::Variable*, std::size_t> readers_left_;
  std::set<std::size_t> ready_;
  Ordering result_;
};

} // namespace

Ordering order(const FusedEntry& fused) { return Sorter(fused).run(); }

} // namespace halograd::backend
