#include "dsl/ir/loops.h"
#include "dsl/ir/support.h"
#include "dsl/step/step_data.h"

namespace halograd::detail {
namespace {

using ir::Node;
using ir::NodePtr;

/// `node` with the entry point's mode filled in.
Node in_mode(const NodePtr& node, bool training) {
  if (node->kind == Node::Kind::Training) return ir::compute_node({}, ir::in_mode(ir::make_read(node, {}), training));
  Node result = *node;
  if (!node->is_leaf()) result.body = ir::in_mode(node->body, training);
  return result;
}

class Resolver {
public:
  Resolver(const StepData& step, const EntryData& entry, std::map<std::string, ir::VariablePtr>& literals)
      : step_(step), entry_(entry), literals_(literals) {
    result_.name = entry.name;
    result_.outputs = entry.outputs;
    result_.checks = entry.checks;
    add_writes(entry.writes);
    for (const Objective& objective : entry.objectives) {
      add_writes(objective.writes);
      result_.checks.insert(result_.checks.end(), objective.checks.begin(), objective.checks.end());
    }
  }

  ir::EntryPoint run() {
    std::vector<NodePtr> order = needed_nodes();
    while (add_links(order) || add_triggered_writes(order)) order = needed_nodes();

    std::vector<ir::Check> index_checks;
    for (const NodePtr& node : order) {
      resolved_[node.get()] = resolve_node(node);
      index_checks.insert(index_checks.end(), node->checks.begin(), node->checks.end());
    }
    // A bad id is the cause of whatever else is wrong, so it is reported first.
    result_.checks.insert(result_.checks.begin(), index_checks.begin(), index_checks.end());
    result_.replace_roots([&](const NodePtr& root) { return resolved_.at(root.get()); });
    collect_inputs();
    const ir::LoopNest nest(result_);
    for (int loop = 0; loop < std::ssize(nest.loops); ++loop) nest.time_axes(loop); // a damaged file's fail here
    return result_;
  }

private:
  void add_writes(const std::vector<Write>& writes) {
    for (const Write& write : writes) {
      if (write.variable->clock != step_.clock) throw InternalError("a write to another step's variable");
      if (write.variable->formula)
        fail(fmt::format("'{}' is stored in a narrow format, so it cannot be trained or assigned",
                         write.variable->name));
      writes_[write.variable.get()][write.time] = write.value;
    }
  }

  /// Adds the link of each carry that is needed. Returns whether any was new.
  bool add_links(const std::vector<NodePtr>& order) {
    ir::NodeMap<NodePtr> nexts;
    for (const NodePtr& node : order) {
      for (const auto& [carry, next] : node->links) nexts.emplace(carry.get(), next);
    }
    const std::size_t before = result_.links.size();
    for (const NodePtr& node : order) {
      if (node->kind != Node::Kind::Carry || !linked_.insert(node.get()).second) continue;
      if (!nexts.contains(node.get())) fail("the step is malformed: a loop is not closed");
      result_.links.push_back({node, nexts.at(node.get())});
    }
    return result_.links.size() > before;
  }

  bool add_triggered_writes(const std::vector<NodePtr>& order) {
    const std::unordered_set<NodePtr> needed(order.begin(), order.end());
    bool added = false;
    for (const Write& write : step_.writes_on_use) {
      if (needed.contains(write.trigger))
        added |= writes_[write.variable.get()].emplace(write.time, write.value).second;
    }
    return added;
  }

  /// The value that a read of a variable sees, or null if nothing was assigned before it.
  NodePtr assigned_value(const Node& node) const {
    if (node.kind == Node::Kind::Variable && node.variable->formula) return node.variable->formula;
    const auto history = node.kind == Node::Kind::Variable ? writes_.find(node.variable.get()) : writes_.end();
    if (history == writes_.end()) return nullptr;
    const auto later = history->second.lower_bound(node.time);
    return later == history->second.begin() ? nullptr : std::prev(later)->second;
  }

  std::vector<NodePtr> needed_nodes() {
    result_.updates.clear();
    for (const auto& variable : step_.variables) {
      const auto history = writes_.find(variable.get());
      if (history != writes_.end() && !history->second.empty())
        result_.updates.push_back({variable, history->second.rbegin()->second});
    }
    return ir::children_first(result_.roots(), [&](const NodePtr& node) {
      if (const NodePtr value = assigned_value(*node)) return std::vector{value};
      if (node->kind == Node::Kind::Loop) return std::vector{node->base};
      std::vector<NodePtr> children = ir::operands(in_mode(node, entry_.training));
      for (const ir::Check& check : node->checks) children = joined(std::move(children), nodes_of(check));
      return children;
    });
  }

  /// Only the timestamps in a damaged file can make a cycle.
  NodePtr resolved(const NodePtr& node) const {
    const auto found = resolved_.find(node.get());
    if (found == resolved_.end()) fail(fmt::format("an assignment in '{}' depends on its own result", entry_.name));
    return found->second;
  }

  NodePtr resolve_node(const NodePtr& node) {
    if (const NodePtr value = assigned_value(*node)) return resolved(value);
    if (node->kind == Node::Kind::Loop) return resolved(node->base);
    if (node->kind == Node::Kind::Input && node->name.empty())
      fail(fmt::format("'{}' uses a tensor from the body of a scan; make it a carry or an output of that scan",
                       entry_.name));
    if (node->kind == Node::Kind::Input || node->kind == Node::Kind::BatchCount || node->kind == Node::Kind::Length) {
      used_leaves_.insert(node);
      return node;
    }
    if (node->kind == Node::Kind::Variable) return stored_value(node->variable);
    return ir::make_node(
        ir::with_operands(in_mode(node, entry_.training), [&](const NodePtr& operand) { return resolved(operand); }));
  }

  NodePtr stored_value(ir::VariablePtr variable) {
    if (variable->role == ir::Variable::Role::Literal) {
      variable = literals_.emplace(variable->name, variable).first->second;
    } else if (variable->clock != step_.clock) {
      fail(fmt::format("'{}' of step '{}' uses '{}' of another step", entry_.name, step_.name, variable->name));
    }
    NodePtr& leaf = stored_[variable.get()];
    if (!leaf) leaf = ir::make_variable_read(variable);
    return leaf;
  }

  void collect_inputs() {
    if (entry_.name == ir::initialize_entry) used_leaves_.insert(step_.seed.node());
    std::set<std::string> names;
    for (const NodePtr& input : step_.inputs) {
      if (used_leaves_.erase(input) == 0) continue;
      if (!names.insert(input->name).second)
        fail(fmt::format("'{}' uses two inputs named '{}'", entry_.name, input->name));
      result_.inputs.push_back(input);
    }
    for (const auto& [capacity, count] : step_.batch_counts) {
      if (used_leaves_.erase(count) == 0) continue;
      if (result_.batch_count) {
        fail(fmt::format("'{}' uses inputs with batch sizes {} and {}; declare those that have no batch axis with "
                         "fixed_input",
                         entry_.name, result_.batch, capacity));
      }
      result_.batch_count = count;
      result_.batch = capacity;
    }
    for (const NodePtr& length : step_.lengths) {
      if (used_leaves_.erase(length) == 0) continue;
      if (!names.insert(length->name).second)
        fail(fmt::format("'{}' uses an axis named '{}', and another axis or input of that name", entry_.name,
                         length->name));
      result_.lengths.push_back(length);
    }
    if (!used_leaves_.empty())
      fail(fmt::format("'{}' of step '{}' uses an input of another step", entry_.name, step_.name));
    if (entry_.name == ir::initialize_entry && (names.size() > 1 || result_.batch_count))
      fail("the first value of a variable depends on an input");
  }

  const StepData& step_;
  const EntryData& entry_;
  std::map<std::string, ir::VariablePtr>& literals_;
  ir::EntryPoint result_;
  std::map<const ir::Variable*, std::map<std::int64_t, NodePtr>> writes_;
  std::map<const ir::Variable*, NodePtr> stored_;
  ir::NodeMap<NodePtr> resolved_;
  ir::NodeSet linked_;
  std::unordered_set<NodePtr> used_leaves_;
};

} // namespace

ir::Program resolve(const StepData& step) {
  ir::Program program{.name = step.name, .variables = {step.variables.begin(), step.variables.end()}};
  std::erase_if(program.variables, [](const ir::VariablePtr& variable) { return variable->formula != nullptr; });
  std::map<std::string, ir::VariablePtr> literals;
  for (const EntryData& entry : step.entries) program.entries.push_back(Resolver(step, entry, literals).run());
  for (const auto& [name, literal] : literals) program.variables.push_back(literal);
  guard_updates(program);
  return program;
}

} // namespace halograd::detail
