#include "backends/plan/blocks/cuts.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;

/// Columns are skipped in runs of this many if it divides them, so that no loop over them ends in single elements.
constexpr std::int64_t run_of_columns = 16;

struct Pass {
  std::shared_ptr<const Family> family;
  Cutting cutting;
  std::vector<NodePtr> nodes;
};

/// Gives each pass its own copies of the wide nodes.
class Copier {
public:
  explicit Copier(const std::vector<Pass>& passes) : passes_(passes), blocks_(passes.size()), copies_(passes.size()) {
    for (std::size_t i = 0; i < passes.size(); ++i) {
      for (const NodePtr& node : passes[i].nodes) pass_of_[node.get()] = i;
    }
  }

  BlockedEntry run(const ir::EntryPoint& entry) {
    ir::EntryPoint result = ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
      const auto pass = pass_of_.find(old.get());
      if (pass == pass_of_.end()) return ir::make_node(ir::with_operands(*old, current));
      return passes_[pass->second].family->wide.contains(old.get()) ? old : copy(pass->second, old, current);
    });
    return {std::move(result), std::move(blocks_)};
  }

private:
  NodePtr copy(std::size_t number, const NodePtr& old, const ir::NewNodeOf& current) {
    if (const auto known = copies_[number].find(old.get()); known != copies_[number].end()) return known->second;
    const auto& [family, cutting, nodes] = passes_[number];
    if (blocks_[number].cuts.empty()) describe(number, current);
    Blocks& blocks = blocks_[number];
    const std::vector<int>& axes = family->axes.at(old.get());
    Blocks::Member member{.is_local = family->wide.contains(old.get())};
    for (const int axis : cutting.axes) {
      member.cuts.push_back(axes[axis]);
      member.accumulates |= family->is_reduced(*old, axis);
    }
    Node node = ir::with_operands(*old, [&, &family = family](const NodePtr& operand) {
      return family->wide.contains(operand.get()) ? copy(number, operand, current) : current(operand);
    });
    if (blocks.columns && axes[family->column] >= 0) {
      member.column = axes[family->column];
      member.accumulates |= !member.is_local && !family->is_reduced(*old, family->column);
      if (member.is_local) {
        node.shape[member.column] = node.domain[member.column] = *blocks.columns;
        node = ir::with_operands(node, std::identity());
      }
    }
    const NodePtr made = ir::make_node(std::move(node));
    blocks.members[made.get()] = std::move(member);
    return copies_[number][old.get()] = made;
  }

  static Dim renewed(const Dim& dim, const ir::NewNodeOf& current) {
    return dim.is_counted() ? Dim::with_count(current(dim.count()), dim.capacity(), dim.scale()) : dim;
  }

  void describe(std::size_t number, const ir::NewNodeOf& current) {
    const auto& [family, cutting, nodes] = passes_[number];
    Blocks& blocks = blocks_[number];
    blocks.subject = cutting.subject;
    for (const int axis : cutting.axes)
      blocks.cuts.push_back(
          {renewed(family->seed->shape[axis], current), axis == cutting.axes.back() ? cutting.size : 1});
    blocks.shared = cutting.threads_take_blocks ? shareable_cuts(*family, nodes, cutting) : 0;
    if (!cutting.masked.defined()) return;

    const Indices indices = ir::bound_indices(family->seed->shape);
    const Expr& column = indices[family->column];
    Indices rows = ir::indices_in({cutting.masked});
    rows = without(rows, ir::position_of(rows, column));
    const std::int64_t run = column->dim.divisible_by(run_of_columns) ? run_of_columns : 1;
    const NodePtr reach = reach_of(cutting.masked, rows, column, current);
    const Indices at = ir::open_indices(reach->shape);
    const Expr needed = ir::make_read(reach, at);
    // A row that is all masked has equal weights on all columns.
    const Expr runs = (select(needed == 0, Expr(renewed(column->dim, current)), needed) + (run - 1)) / run;
    const NodePtr count = ir::make_node(ir::compute_node({}, runs, ir::Reducer::Max, at));
    blocks.columns = Dim::with_count(count, column->dim.capacity(), run);
    if (rows.empty()) return;
    Blocks::Member& member = blocks.members[count.get()] = {.is_local = true};
    for (const int axis : cutting.axes)
      member.cuts.push_back(ir::contains(rows, indices[axis]) ? ir::position_of(rows, indices[axis]) : -1);
  }

  /// For each row, one more than its last column that is not masked, or 0. Layers with the same mask share it.
  NodePtr reach_of(const Expr& masked, const Indices& rows, const Expr& column, const ir::NewNodeOf& current) {
    NodePtr& reach = reaches_[{masked.get(), column.get()}];
    if (reach) return reach;
    const Node old = ir::compute_node(rows, select(masked, 0, column + 1), ir::Reducer::Max, {column});
    return reach = ir::make_node(ir::with_operands(old, current));
  }

  const std::vector<Pass>& passes_;
  std::vector<Blocks> blocks_;
  std::vector<ir::NodeMap<NodePtr>> copies_;
  ir::NodeMap<std::size_t> pass_of_;
  std::map<std::pair<const ir::ExprNode*, const ir::ExprNode*>, NodePtr> reaches_;
};

/// Gives the elements that are picked from a wide product, such as each label's logit, a node of their own. Their
/// reader may come late, and the product can then be overwritten before it.
ir::EntryPoint with_picks_apart(const ir::EntryPoint& entry) {
  const ir::LoopNest nest(entry);
  ir::NodeSet wide;
  for (const NodePtr& node : nest.order) {
    const auto is_its_source = [&](const NodePtr& one) {
      return wide.contains(one.get()) && one->shape == node->shape;
    };
    if (is_wide_product(*node) || (node->is_map() && std::ranges::any_of(ir::operands(*node), is_its_source)))
      wide.insert(node.get());
  }
  return ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
    Node node = *old;
    ir::NodeSet picks;
    const auto apart = [&](const Expr& e, std::vector<Expr> args) {
      Expr read = ir::with_args(e, std::move(args));
      const auto is_from_data = [](const Expr& index) { return index->has_read; };
      if (!wide.contains(e->tensor.get()) || std::ranges::none_of(e->args, is_from_data)) return read;
      const Indices axes = ir::indices_in({e});
      if (4 * element_count(ir::domain_of(axes)) > element_count(e->tensor->shape)) return read;
      const NodePtr picked = ir::make_node(ir::compute_node(axes, e));
      picks.insert(picked.get());
      return ir::make_read(picked, axes);
    };
    if (node.kind == Node::Kind::Compute && node.body->op != ir::Op::Read && nest.loop_of(*old) < 0)
      node.body = ir::rewrite_one(node.body, apart);
    ir::NodeMap<NodePtr> renewed;
    return ir::make_node(ir::with_operands(node, [&](const NodePtr& operand) {
      if (!picks.contains(operand.get())) return current(operand);
      return renewed.try_emplace(operand.get(), ir::make_node(ir::with_operands(*operand, current))).first->second;
    }));
  });
}

} // namespace

BlockedEntry form_blocks(const ir::EntryPoint& entry, const Target& target, PlanDecider& decider) {
  const ir::EntryPoint unmerged = with_picks_apart(unmerge_axes(entry));
  const ir::LoopNest nest(unmerged);
  Units units(nest);
  ir::NodeSet pinned;
  for (const NodePtr& root : unmerged.roots()) pinned.insert(root.get());
  ir::NodeSet updates; // which must be made in place, or be checked as they are stored
  for (const ir::EntryPoint::Update& update : unmerged.updates) updates.insert(update.value.get());

  std::vector<Pass> passes;
  ir::NodeSet seen;
  for (const NodePtr& seed : nest.order) {
    if (seen.contains(seed.get()) || !is_wide_product(*seed)) continue;
    std::optional<Family> found = family_of(seed, units, pinned);
    if (!found) continue;
    const auto family = std::make_shared<const Family>(std::move(*found));
    seen.insert(family->wide.begin(), family->wide.end());
    if (std::ranges::any_of(family->nodes, [&](const NodePtr& node) { return updates.contains(node.get()); })) continue;
    const std::vector<std::vector<NodePtr>> own = passes_of(*family, units);
    const Cutting cutting = decide_cutting(*family, own, target, decider);
    if (cutting.axes.empty()) continue;
    for (const std::vector<NodePtr>& nodes : own) {
      std::vector<int> members;
      for (const NodePtr& node : nodes) members.push_back(units.number_of(*node));
      units.unite(members);
      passes.push_back({family, cutting, nodes});
    }
  }
  return passes.empty() ? BlockedEntry{entry} : Copier(passes).run(unmerged);
}

} // namespace halograd::backend
