// Low-rank adapters as a rewrite of the graph, so that they reach any model, however it was made.

#include "halograd/lora.h"

#include "dsl/ops/support.h"
#include "dsl/step/step_data.h"
#include "support/adapter_names.h"
#include "support/digest.h"
#include "support/name_pattern.h"

namespace halograd::detail {

class Adaptation {
public:
  Adaptation(LoraOptions options, std::set<ir::VariablePtr> matrices)
      : options_(std::move(options)), matrices_(std::move(matrices)) {}

  bool covers(const ir::VariablePtr& matrix) const { return matrices_.contains(matrix); }

  ir::NodePtr apply(StepData& step, const ir::NodePtr& root) {
    const auto order = ir::everything_under({root}, [&](const ir::NodePtr& node) { return done_.contains(node); });
    for (const ir::NodePtr& node : order) {
      if (const auto product = product_in(*node))
        declare(step, product->matrix->tensor->variable, product->kept == 0 ? adapter::out_by_in : adapter::in_by_out);
    }
    for (const ir::NodePtr& node : order) {
      if (needs_adapter(node))
        declare(step, node->variable, is_looked_up(node, order) ? adapter::table : std::optional<adapter::Layout>());
      done_[node] = rebuilt(node);
    }
    return done_.at(root);
  }

private:
  struct Adapter {
    ir::VariablePtr down;
    ir::VariablePtr up;
    Tensor scale;
    int out_axis;
    adapter::Layout layout;
    Tensor stored_layout;

    /// The factor that has this axis of the matrix, as it stands when `matrix` is read.
    Expr factor(const ir::Node& matrix, int axis, const Expr& position, const Expr& r) const {
      return axis == out_axis ? ir::make_read(ir::make_variable_read(up, matrix.time), {position, r})
                              : ir::make_read(ir::make_variable_read(down, matrix.time), {r, position});
    }
  };
  /// A sum of `other * matrix`, which runs along one axis of the matrix and keeps the other.
  struct Product {
    Expr matrix;
    Expr other;
    int kept;
  };

  bool needs_adapter(const ir::NodePtr& node) const {
    return node->kind == ir::Node::Kind::Variable && covers(node->variable) && !bases_.contains(node);
  }

  /// A read of the matrix that is left alone, so an adapted graph and its gradients can pass through again.
  ir::NodePtr base_of(const ir::NodePtr& matrix) {
    return *bases_.insert(ir::make_variable_read(matrix->variable, matrix->time)).first;
  }

  static Expr through_views(Expr e) {
    const auto is_view = [](const ir::Node& node) {
      return node.is_map() && node.body->op == ir::Op::Read && node.checks.empty() && !node.custom_gradient;
    };
    while (e->op == ir::Op::Read && is_view(*e->tensor)) e = ir::inline_at(*e->tensor, e->args);
    return e;
  }

  static bool is_looked_up(const ir::NodePtr& matrix, const std::vector<ir::NodePtr>& order) {
    return std::ranges::any_of(order, [&](const ir::NodePtr& node) {
      return std::ranges::any_of(ir::postorder(node->expressions()),
                                 [&](const Expr& e) { return e->tensor == matrix && e->args[0]->has_read; });
    });
  }

  std::optional<Product> product_in(const ir::Node& node) const {
    if (node.kind != ir::Node::Kind::Compute || node.reducer != ir::Reducer::Sum || node.body->op != ir::Op::Mul)
      return {};
    const Indices axes = first(ir::bound_indices(node.domain), std::ssize(node.shape));
    const auto is_kept = [&](const Expr& index) { return ir::contains(axes, index); };
    for (const int side : {1, 0}) {
      const Expr read = through_views(node.body->args[side]);
      const Expr& other = node.body->args[1 - side];
      if (read->op != ir::Op::Read || !needs_adapter(read->tensor) || read->args.size() != 2) continue;
      const Expr matrix = ir::normalize(read);
      for (const int kept : {0, 1}) {
        const auto is_own = [&](const Expr& index) { return is_kept(index) && !ir::uses(other, index); };
        if (!matrix->args[0]->has_read && !matrix->args[1]->has_read &&
            std::ranges::all_of(ir::indices_in({matrix->args[kept]}), is_own) &&
            std::ranges::none_of(ir::indices_in({matrix->args[1 - kept]}), is_kept))
          return Product{matrix, other, kept};
      }
    }
    return {};
  }

  /// `use` is empty for one that is neither a product nor a lookup.
  void declare(StepData& step, const ir::VariablePtr& matrix, std::optional<adapter::Layout> use) {
    if (const auto known = adapters_.find(matrix); known != adapters_.end()) {
      const Adapter& own = known->second;
      if (use && (use == adapter::table) != (own.layout == adapter::table))
        step.initialize(own.stored_layout, constant({}, {static_cast<float>(own.layout + adapter::tied)}));
      return;
    }
    const adapter::Layout layout = use.value_or(adapter::out_by_in);
    const std::string layer = adapter::layer_of(matrix->name);
    const auto variable = [&](const char* ending, ir::Variable::Role role, const Shape& shape,
                              const Initializer& first) {
      Tensor tensor = step.declare({.name = layer + ending, .role = role, .shape = shape});
      step.initialize(tensor, first(shape, derive_key(step.seed, digest64(layer + ending))));
      return tensor;
    };
    using enum ir::Variable::Role;
    const int out_axis = layout == adapter::out_by_in ? 0 : 1;
    const bool is_table = layout == adapter::table;
    const Tensor down = variable(adapter::down, Parameter, {options_.rank, matrix->shape[1 - out_axis]},
                                 is_table ? init::zeros() : init::fan_in_uniform());
    const Tensor up = variable(adapter::up, Parameter, {matrix->shape[out_axis], options_.rank},
                               is_table ? init::normal() : init::zeros());
    const Tensor alpha = variable(adapter::alpha, Scalar, {}, init::values({static_cast<float>(options_.alpha)}));
    const Tensor stored = variable(adapter::layout, Scalar, {}, init::values({static_cast<float>(layout)}));
    adapters_[matrix] = {down.node()->variable,
                         up.node()->variable,
                         alpha / static_cast<double>(options_.rank),
                         out_axis,
                         layout,
                         stored};
  }

  /// W + scale * B A, for uses that are no plain products.
  ir::NodePtr merged(const ir::NodePtr& matrix) {
    const Adapter& own = adapters_.at(matrix->variable);
    return compute(matrix->shape,
                   [&](const Indices& at) {
                     const auto term = [&](const Index& r) {
                       return own.factor(*matrix, 0, at[0], r) * own.factor(*matrix, 1, at[1], r);
                     };
                     return ir::make_read(base_of(matrix), at) + own.scale() * sum(options_.rank, term);
                   })
        .node();
  }

  /// The product with the frozen matrix, plus the path through the adapter. `other` has been adapted already.
  ir::Node with_thin_products(const ir::Node& node, const Product& product, const Expr& other) {
    const ir::Node& matrix = *product.matrix->tensor;
    const Adapter& own = adapters_.at(matrix.variable);
    const Indices all = ir::bound_indices(node.domain);
    const Indices axes = first(all, std::ssize(node.shape));
    const Indices reduced = part(all, std::ssize(axes));
    const Expr r = ir::open_index(options_.rank);
    const auto summed = [&](const Indices& at, const Expr& term, const Indices& over) {
      ir::Node sum = ir::compute_node(at, term, ir::Reducer::Sum, over);
      sum.name = node.name;
      return ir::make_read(ir::make_node(std::move(sum)), at);
    };
    const auto factor = [&](int axis) { return own.factor(matrix, axis, product.matrix->args[axis], r); };
    Indices thin = axes;
    std::erase_if(thin, [&](const Expr& axis) { return ir::uses(product.matrix->args[product.kept], axis); });
    thin.push_back(r);
    const Expr narrow = summed(thin, summed(thin, other * factor(1 - product.kept), reduced) * own.scale(), {});
    const Expr base = ir::make_read(base_of(product.matrix->tensor), product.matrix->args);
    return ir::compute_node(axes,
                            summed(axes, other * base, reduced) + summed(axes, narrow * factor(product.kept), {r}));
  }

  ir::NodePtr rebuilt(const ir::NodePtr& node) {
    if (needs_adapter(node)) return merged(node);
    const auto current = [&](const ir::NodePtr& child) { return done_.at(child); };
    const auto is_unchanged = [&](const ir::NodePtr& child) { return current(child) == child; };
    if (std::ranges::all_of(ir::all_children(*node), is_unchanged)) return node;
    ir::Node result = ir::with_operands(*node, current);
    if (const auto product = product_in(*node); product && result.body->op == ir::Op::Mul) {
      const Expr other = result.body->args[ir::same(node->body->args[0], product->other) ? 0 : 1];
      result = with_thin_products(result, *product, other);
      result.name = node->name;
    }
    for (const ir::Check& check : node->checks) result.checks.push_back(ir::with_nodes(check, current));
    if (auto custom = node->custom_gradient) {
      for (auto* list : {&custom->inputs, &custom->gradients}) std::ranges::transform(*list, list->begin(), current);
      custom->cotangent = current(custom->cotangent);
      result.custom_gradient = std::move(custom);
    }
    return ir::make_node(std::move(result));
  }

  LoraOptions options_;
  std::set<ir::VariablePtr> matrices_;
  std::map<ir::VariablePtr, Adapter> adapters_;
  std::unordered_map<ir::NodePtr, ir::NodePtr> done_;
  std::set<ir::NodePtr> bases_;
};

ir::NodePtr StepData::adapted(ir::NodePtr node) {
  for (const auto& adaptation : adaptations) node = adaptation->apply(*this, node);
  return node;
}

void StepData::adapt(Write& write) {
  write.value = adapted(write.value);
  if (write.trigger) write.trigger = adapted(write.trigger);
}

void StepData::adapt(EntryData& entry) {
  if (entry.name == ir::initialize_entry) return;
  for (ir::EntryPoint::Output& output : entry.outputs) output.value = adapted(output.value);
  for (Write& write : entry.writes) adapt(write);
  for (ir::Check& check : entry.checks) check = ir::with_nodes(check, std::bind_front(&StepData::adapted, this));
}

std::vector<ir::VariablePtr> StepData::adapter_of(const ir::Variable& matrix) const {
  const std::string layer = adapter::layer_of(matrix.name);
  if (!by_name.contains(layer + adapter::down) || !by_name.contains(layer + adapter::up)) return {};
  return {by_name.at(layer + adapter::down), by_name.at(layer + adapter::up)};
}

void add_adaptation(StepData& step, const LoraOptions& options) {
  if (options.rank < 1 || options.rank > 4096) fail(fmt::format("the rank is {}, outside 1 to 4096", options.rank));
  if (!std::isfinite(options.alpha) || options.alpha <= 0)
    fail(fmt::format("alpha is {}, but must be positive", options.alpha));
  const NamePattern<Error> whole(options.targets);
  const NamePattern<Error> ending(fmt::format("(?:.*[./])?(?:{})", options.targets));
  std::set<ir::VariablePtr> matrices;
  std::vector<std::string> others;
  for (const auto& variable : step.variables) {
    if (variable->role != ir::Variable::Role::Parameter || adapter::is_factor(variable->name)) continue;
    const std::string layer = adapter::layer_of(variable->name);
    if (step.adaptations.empty()) variable->frozen = true;
    if (variable->shape.size() != 2) continue;
    if (!whole.matches(variable->name) && !ending.matches(layer)) {
      others.push_back(layer);
      continue;
    }
    const auto covers = [&](const auto& earlier) { return earlier->covers(variable); };
    if (!step.adapter_of(*variable).empty() || std::ranges::any_of(step.adaptations, covers))
      fail(fmt::format("'{}' has an adapter already", variable->name));
    variable->frozen = true;
    matrices.insert(variable);
  }
  if (matrices.empty()) {
    constexpr std::size_t most_listed = 10;
    fail(fmt::format("no matrix matches '{}'; the layers with matrices are [{}{}]", options.targets,
                     fmt::join(std::span(others).first(std::min(others.size(), most_listed)), ", "),
                     others.size() > most_listed ? ", ..." : ""));
  }
  // What the step has recorded so far has passed through the earlier adaptations, and needs only this one.
  const auto earlier = std::exchange(step.adaptations, {std::make_shared<Adaptation>(options, std::move(matrices))});
  for (EntryData& entry : step.entries) step.adapt(entry);
  for (Write& write : step.writes_on_use) step.adapt(write);
  step.adaptations.insert(step.adaptations.begin(), earlier.begin(), earlier.end());
}

} // namespace halograd::detail

namespace halograd {

void add_lora(Step& step, const LoraOptions& options, Location where) {
  const OperatorScope scope("add_lora", where);
  const auto minimizes = [](const detail::EntryData& entry) { return !entry.objectives.empty(); };
  if (std::ranges::any_of(step.data().entries, minimizes))
    fail("the step is already being trained; do this before minimize");
  detail::add_adaptation(step.data(), options);
}

} // namespace halograd
