#include "backends/plan/derived.h"

#include "dsl/ir/support.h"

namespace halograd::backend {

ir::NodePtr DerivedTensors::shared(ir::Node node) {
  std::vector<ir::NodePtr>& alike = by_body_[node.body.get()];
  for (const ir::NodePtr& other : alike) {
    if (other->reducer == node.reducer && other->shape == node.shape && other->domain == node.domain) return other;
  }
  return alike.emplace_back(ir::make_node(std::move(node)));
}

/// A kept tensor takes memory for good, so one that widens narrow weights, or is much larger than they are, is not.
bool DerivedTensors::is_worth_keeping(const ir::NodePtr& node) const {
  constexpr std::int64_t small = 1 << 16;
  constexpr std::int64_t most_growth = 4; // that of Winograd's transform
  bool has_frozen = false;
  bool widens = false;
  std::int64_t sources = 0;
  for (const ir::NodePtr& source : ir::topological_order({node})) {
    if (!source->is_leaf()) continue;
    has_frozen |= frozen_.contains(source->variable.get());
    widens |= source->type != f32 && element_count(source->shape) > small / 16;
    sources += element_count(source->shape);
  }
  const std::int64_t elements = element_count(node->shape);
  return has_frozen && elements <= largest_ && element_count(node->domain) > 1 &&
         (elements <= small || (!widens && elements <= most_growth * sources));
}

ir::NodePtr DerivedTensors::read_of(const ir::NodePtr& node) {
  ir::VariablePtr& variable = variables_[node.get()];
  if (!variable) {
    variable =
        std::make_shared<const ir::Variable>(ir::Variable{.name = fmt::format("derived tensor {}", updates_.size()),
                                                          .role = ir::Variable::Role::Derived,
                                                          .type = node->type,
                                                          .shape = node->shape});
    updates_.push_back({variable, node});
  }
  ir::NodePtr& leaf = leaves_[variable.get()];
  if (!leaf) leaf = ir::make_variable_read(variable);
  return leaf;
}

ir::EntryPoint DerivedTensors::hoist(const ir::EntryPoint& entry) {
  if (frozen_.empty() || entry.name == ir::initialize_entry) return entry;
  const std::vector<ir::NodePtr> roots = entry.roots();
  ir::NodeSet pinned; // an entry point must compute these itself
  for (const ir::NodePtr& root : roots) pinned.insert(root.get());
  ir::NodeMap<ir::NodePtr> fixed; // the shared form of each node that is the same in every call
  for (const ir::NodePtr& node : ir::topological_order(roots)) {
    pinned.insert(node->base.get());
    if (node->variable &&
        (frozen_.contains(node->variable.get()) || node->variable->role == ir::Variable::Role::Literal))
      fixed[node.get()] = leaves_.try_emplace(node->variable.get(), node).first->second;
    const auto is_fixed = [&](const ir::NodePtr& operand) { return fixed.contains(operand.get()); };
    if (node->kind == ir::Node::Kind::Compute && std::ranges::none_of(node->domain, &Dim::is_counted) &&
        std::ranges::all_of(ir::operands(*node), is_fixed))
      fixed[node.get()] =
          shared(ir::with_operands(*node, [&](const ir::NodePtr& operand) { return fixed.at(operand.get()); }));
  }
  return ir::rebuilt(entry, [&](const ir::NodePtr& old, const ir::NewNodeOf& current) {
    const auto own = fixed.find(old.get());
    if (own != fixed.end() && !pinned.contains(old.get()) && is_worth_keeping(own->second)) return read_of(own->second);
    return ir::make_node(ir::with_operands(*old, current));
  });
}

ir::EntryPoint DerivedTensors::entry_for(const std::vector<const ir::EntryPoint*>& readers) const {
  std::set<ir::VariablePtr> read;
  for (const ir::EntryPoint* reader : readers) {
    for (const ir::NodePtr& node : ir::topological_order(reader->roots())) read.insert(node->variable);
  }
  ir::EntryPoint entry{.name = std::string(derive_entry), .updates = updates_};
  std::erase_if(entry.updates, [&](const ir::EntryPoint::Update& update) { return !read.contains(update.variable); });
  return entry;
}

} // namespace halograd::backend
