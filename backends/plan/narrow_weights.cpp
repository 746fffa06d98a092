#include "backends/plan/narrow_weights.h"

#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

/// Whether a formula over `shape` widens narrow weights, and is cheap enough to compute for each product.
bool widens_weights(const Expr& formula, const Shape& shape) {
  constexpr std::int64_t fewest_elements = 4096;
  constexpr std::size_t largest_formula = 200;
  constexpr std::int64_t most_in_one_word = 32;
  const std::int64_t elements = element_count(shape);
  if (!is_float(formula.type()) || formula.type() != computed_type(formula.type()) || elements < fewest_elements ||
      std::ranges::any_of(shape, &Dim::is_counted) || ir::postorder({formula}).size() > largest_formula)
    return false;
  std::int64_t bytes = 0;
  bool has_narrow = false;
  std::set<ir::NodePtr> sources;
  for (const Expr& read : stored_reads(formula)) {
    const std::int64_t own = element_count(read->tensor->shape);
    has_narrow |= read.type() != boolean && read.type() < formula.type() && own * most_in_one_word >= elements;
    if (sources.insert(read->tensor).second) bytes += std::min(own, elements) * size_of(read.type());
  }
  return has_narrow && bytes < elements * size_of(formula.type());
}

} // namespace

std::vector<Expr> stored_reads(const Expr& formula) {
  std::vector<Expr> reads = ir::postorder({formula});
  std::erase_if(reads, [](const Expr& e) { return e->op != ir::Op::Read; });
  std::ranges::stable_sort(reads, std::greater(), [](const Expr& read) { return element_count(read->tensor->shape); });
  return reads;
}

class NarrowWeights::Folder {
public:
  explicit Folder(NarrowWeights& all) : all_(all) {}

  /// A map of frozen tensors alone is left as it is, since a later one may take it in.
  ir::NodePtr rebuild(const ir::NodePtr& old, const ir::NewNodeOf& current, bool is_root) {
    ir::Node node = ir::with_operands(*old, [&](const ir::NodePtr& operand) { return shared(current(operand)); });
    const std::vector<ir::NodePtr> operands = ir::operands(node);
    const auto is_known = [&](const ir::NodePtr& operand) { return is_fixed(operand); };
    if (node.is_map() && !is_root && std::ranges::all_of(operands, is_known))
      return *fixed_.insert(ir::make_node(std::move(node))).first;
    if (std::ranges::any_of(operands, is_known)) ir::set_expressions(node, folded(node.expressions()));
    return ir::make_node(std::move(node));
  }

private:
  bool is_frozen(const ir::NodePtr& node) const {
    return node->variable &&
           (all_.frozen_.contains(node->variable.get()) || node->variable->role == ir::Variable::Role::Literal);
  }
  bool is_fixed(const ir::NodePtr& node) const { return is_frozen(node) || fixed_.contains(node); }

  ir::NodePtr shared(const ir::NodePtr& node) {
    return is_frozen(node) ? all_.leaves_.try_emplace(node->variable.get(), node).first->second : node;
  }

  /// `e` in terms of stored tensors. It is undefined if that would be a very long formula.
  Expr expanded(const Expr& e) {
    constexpr std::size_t longest = 1000;
    bool is_too_long = false;
    const Expr result = ir::rewrite_one(e, [&](const Expr& old, std::vector<Expr> args) {
      if (!fixed_.contains(old->tensor)) return ir::with_args(old, std::move(args));
      if (!bodies_.contains(old->tensor.get())) bodies_.emplace(old->tensor.get(), expanded(old->tensor->body));
      const Expr& body = bodies_.at(old->tensor.get());
      is_too_long |= !body.defined();
      for (Expr& index : args) index = cast(index, i32);
      return is_too_long ? old : ir::substitute(body, ir::bound_indices(old->tensor->domain), args);
    });
    return is_too_long || ir::postorder({result}).size() > longest ? Expr() : ir::normalize(result);
  }

  /// The parameter with the values of this map, or null if the map is no narrow weight.
  ir::NodePtr parameter_for(ir::Node map) {
    map.body = expanded(map.body);
    if (!map.body.defined() || !widens_weights(map.body, map.shape)) return nullptr;
    std::vector<ir::NodePtr>& alike = all_.parameters_[map.body.get()];
    if (const auto known = std::ranges::find(alike, map.shape, &ir::Node::shape); known != alike.end()) return *known;
    ir::Variable parameter{.name = stored_reads(map.body)[0]->tensor->variable->name,
                           .role = ir::Variable::Role::Parameter,
                           .type = map.type,
                           .shape = map.shape};
    parameter.formula = ir::make_node(std::move(map));
    return alike.emplace_back(ir::make_variable_read(std::make_shared<const ir::Variable>(std::move(parameter))));
  }

  /// A read of a fixed map as one of a parameter. Views are looked through, so that a matrix and its transpose are one.
  Expr folded_read(const ir::NodePtr& map, const Indices& at) {
    if (map->body->op == ir::Op::Read && fixed_.contains(map->body->tensor) &&
        std::ranges::none_of(map->body->args, [](const Expr& index) { return index->has_read; })) {
      const Expr inner = ir::inline_at(*map, at);
      return folded_read(inner->tensor, inner->args);
    }
    if (!parameter_of_.contains(map.get())) parameter_of_.emplace(map.get(), parameter_for(*map));
    const ir::NodePtr& parameter = parameter_of_.at(map.get());
    return parameter ? ir::make_read(parameter, at) : Expr();
  }

  /// The same for a formula that is written where it is used. Its axes follow those of its largest tensor.
  Expr folded_formula(const Expr& e) {
    Indices axes;
    for (const Expr& index : joined(stored_reads(e)[0]->args, {e})) {
      for (const Expr& own : ir::indices_in({index})) {
        if (!ir::contains(axes, own)) axes.push_back(own);
      }
    }
    const ir::NodePtr parameter = parameter_for(ir::compute_node(axes, e));
    return parameter ? ir::make_read(parameter, axes) : Expr();
  }

  /// Replaces the largest parts that are narrow weights.
  std::vector<Expr> folded(const std::vector<Expr>& expressions) {
    std::unordered_set<const ir::ExprNode*> varying;
    for (const Expr& e : ir::postorder(expressions)) {
      const auto varies = [&](const Expr& arg) { return varying.contains(arg.get()); };
      if ((e->tensor && !is_fixed(e->tensor)) || std::ranges::any_of(e->args, varies)) varying.insert(e.get());
    }
    ir::ExprMap<Expr> done;
    const auto unfolded_args = [&](const Expr& e) {
      const bool widens = e->op == ir::Op::Cast && size_of(e->args[0].type()) == 2 && is_frozen_read(e->args[0]);
      Expr own;
      if (widens) {
        const Expr& read = e->args[0];
        const Indices all = ir::bound_indices(read->tensor->shape);
        if (const auto whole = parameter_for(ir::compute_node(all, cast(ir::make_read(read->tensor, all), f32))))
          own = ir::make_read(whole, read->args);
      } else if (fixed_.contains(e->tensor)) {
        own = folded_read(e->tensor, e->args);
      } else if (e->has_read && !e->tensor && is_float(e->type) && !varying.contains(e.get())) {
        own = folded_formula(e);
      }
      if (own.defined()) done.emplace(e.get(), own);
      return own.defined() || !e->has_read ? std::vector<Expr>() : e->args;
    };
    ir::children_first(expressions, unfolded_args);
    if (done.empty()) return expressions;
    return ir::rewrite(expressions, [&](const Expr& old, std::vector<Expr> args) {
      return done.contains(old.get()) ? done.at(old.get()) : ir::with_args(old, std::move(args));
    });
  }

  bool is_frozen_read(const Expr& e) const { return e->op == ir::Op::Read && is_frozen(e->tensor); }

  NarrowWeights& all_;
  std::unordered_set<ir::NodePtr> fixed_; ///< maps of frozen tensors alone
  ir::NodeMap<Expr> bodies_;              ///< of those, expanded
  ir::NodeMap<ir::NodePtr> parameter_of_;
};

ir::EntryPoint NarrowWeights::folded(const ir::EntryPoint& entry) {
  const std::vector<ir::NodePtr> roots = entry.roots();
  const auto is_narrow = [&](const ir::NodePtr& node) {
    return node->variable && node->type != boolean && node->type < f32 &&
           (frozen_.contains(node->variable.get()) || node->variable->role == ir::Variable::Role::Literal);
  };
  if (entry.name == ir::initialize_entry || std::ranges::none_of(ir::topological_order(roots), is_narrow)) return entry;
  const std::unordered_set<ir::NodePtr> pinned(roots.begin(), roots.end());
  Folder folder(*this);
  return ir::rebuilt(entry, [&](const ir::NodePtr& old, const ir::NewNodeOf& current) {
    return folder.rebuild(old, current, pinned.contains(old));
  });
}

} // namespace halograd::backend
