#include "dsl/step/inspection.h"

#include "dsl/interpreter/evaluate.h"
#include "dsl/ir/support.h"
#include "dsl/step/step_data.h"
#include "halograd/grad.h"

namespace halograd {
namespace {

using ir::Node;
using ir::NodePtr;
using Output = ir::EntryPoint::Output;

enum Fault : std::uint8_t { Finite, Infinite, NotANumber };

std::string key(const char* what, const Node& node) { return fmt::format("{} {}", what, node.serial); }

std::int64_t number_for(const char* what, const Node& node, const Arrays& outputs) {
  const auto found = outputs.find(key(what, node));
  return found != outputs.end() ? found->second.elements[0].integer : 0;
}

Output reduced(const char* what, const NodePtr& node, ir::Reducer reducer,
               const std::function<Expr(const Expr& value, const Indices& at)>& term) {
  const Indices at = ir::open_indices(node->shape);
  return {key(what, *node), ir::make_node(ir::compute_node({}, term(ir::make_read(node, at), at),
                                                           at.empty() ? ir::Reducer::None : reducer, at))};
}

Output fault_of(const NodePtr& node) {
  return reduced("fault", node, ir::Reducer::Max, [](const Expr& x, const Indices&) {
    return select(is_finite(x), +Finite, select(abs(x) > 0, +Infinite, +NotANumber));
  });
}

void add_lengths(const Node& node, std::vector<Output>& outputs) {
  for (const Dim& dim : node.shape) {
    if (!dim.is_counted()) continue;
    const std::string name = key("count", *dim.count());
    if (std::ranges::count(outputs, name, &Output::name) == 0) outputs.push_back({name, ir::make_copy(dim.count())});
  }
}

std::vector<std::int64_t> live_shape(const Node& node, const Arrays& outputs) {
  std::vector<std::int64_t> shape;
  for (const Dim& dim : node.shape)
    shape.push_back(dim.is_counted() ? number_for("count", *dim.count(), outputs) * dim.scale() : dim.capacity());
  return shape;
}

ir::Program with_gradients(Step& step, const std::string& entry) {
  const std::vector<Tensor> parameters = step.trainable_parameters();
  const std::vector<Output> losses =
      detail::losses_of(*std::ranges::find(step.data().entries, entry, &detail::EntryData::name));
  for (const auto& [loss, value] : losses) {
    const std::vector<Tensor> gradients = grad_if_used(Tensor(value), parameters);
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (!gradients[i].defined()) continue;
      const std::string name = parameters[i].node()->variable->name + ".grad";
      step.entry(entry).output(losses.size() > 1 ? fmt::format("{}.{}", name, loss) : name, gradients[i]);
    }
  }
  return step.program();
}

std::string source_of(const Node& node) {
  if (node.kind == Node::Kind::Input) return fmt::format("the input '{}'", node.name);
  if (node.variable) return fmt::format("the {} '{}'", to_string(node.variable->role), node.variable->name);
  return node.name.empty() ? "a tensor of unknown source" : node.name;
}

} // namespace

Inspection::Inspection(Step& step, const std::string& entry)
    : program_(with_gradients(step, entry)), entry_(program_.entry(entry)), nest_(entry_) {
  std::set<std::string> taken;
  const auto add = [&](const std::string& wanted, const NodePtr& node) {
    const std::string name = detail::free_name(wanted, [&](const std::string& one) { return taken.contains(one); });
    named_.push_back({*taken.insert(name).first, node});
  };
  for (const auto& [name, value] : entry_.outputs) taken.insert(name);
  for (const NodePtr& node : nest_.order) {
    const auto is_it = [&](const Output& output) {
      return output.name == node->label && ir::operands(*output.value).back() == node;
    };
    if (!node->label.empty() && std::ranges::none_of(entry_.outputs, is_it)) add(node->label, node);
  }
  for (const auto& [name, value] : entry_.outputs) named_.push_back({name, value});
}

std::vector<Inspection::Named> Inspection::find(const std::string& name) const {
  if (const auto exact = std::ranges::find(named_, name, &Named::name); exact != named_.end()) return {*exact};
  std::vector<Named> found = named_;
  std::erase_if(found, [&](const Named& one) { return !detail::in_scope(one.name, name); });
  if (!found.empty()) return found;
  NodePtr last;
  for (const NodePtr& node : nest_.order) {
    const bool is_there = !node->is_leaf() && (node->name.starts_with(name + ": ") ||
                                               node->name.find("/" + name + ": ") != std::string::npos);
    if (is_there && !node->name.ends_with(ir::gradient_mark) && (!last || node->serial > last->serial)) last = node;
  }
  if (!last) fail(fmt::format("'{}' has no tensor '{}'; without --tensor, inspect lists them all", entry_.name, name));
  return {{name, last}};
}

std::vector<NodePtr> Inspection::results() const {
  std::vector<NodePtr> all;
  for (const ir::Check& check : entry_.checks) {
    if (!check.position) all.push_back(check.value);
  }
  for (const Output& output : entry_.outputs) all.push_back(output.value);
  for (const ir::EntryPoint::Update& update : entry_.updates) {
    if (update.stays_finite) all.push_back(update.value);
  }
  std::erase_if(all, [](const NodePtr& node) { return !is_float(node->type); });
  return all;
}

ir::Program Inspection::with_outputs(std::vector<Output> outputs) const {
  ir::Program program = program_;
  ir::EntryPoint& entry = *std::ranges::find(program.entries, entry_.name, &ir::EntryPoint::name);
  entry.outputs = std::move(outputs);
  entry.updates.clear();
  std::erase_if(entry.checks, [](const ir::Check& check) { return !check.position; });
  return program;
}

ir::Program Inspection::showing(const std::vector<Named>& tensors) const {
  std::vector<Output> outputs;
  for (const NodePtr& result : results()) outputs.push_back(fault_of(result));
  for (const auto& [name, node] : tensors) {
    const std::vector<std::int64_t> full = capacities(node->shape);
    outputs.push_back(
        {key("values", *node), ir::make_map({full.begin(), full.end()},
                                            [&, &node = node](const Indices& at) { return ir::make_read(node, at); })});
    add_lengths(*node, outputs);
  }
  return with_outputs(std::move(outputs));
}

Inspection::Shown Inspection::shown(const Named& tensor, const Arrays& outputs) {
  const Node& node = *tensor.node;
  Shown result{live_shape(node, outputs), {node.type, {}}};
  const std::vector<ir::Scalar>& all = outputs.at(key("values", node)).elements;
  ir::for_each_point(result.shape, {}, node.shape,
                     [&](const ir::Point&, std::int64_t i) { result.values.elements.push_back(all[i]); });
  return result;
}

bool Inspection::is_finite(const Arrays& outputs) const {
  return std::ranges::all_of(results(), [&](const NodePtr& node) { return number_for("fault", *node, outputs) <= 0; });
}

ir::Program Inspection::searching() const {
  std::vector<Output> outputs;
  for (const NodePtr& node : nest_.order) {
    if (!is_float(node->type)) continue;
    outputs.push_back(fault_of(node));
    add_lengths(*node, outputs);
  }
  for (int number = 0; number < std::ssize(nest_.loops); ++number) {
    const ir::LoopNest::Loop& loop = nest_.loops[number];
    const ir::NodeMap<ir::NodeAxis> times = nest_.time_axes(number);
    for (const NodePtr& node : joined(loop.carries, loop.members)) {
      if (loop.parent >= 0 || !is_float(node->type)) continue;
      outputs.push_back(reduced("turn", node, ir::Reducer::Min, [&](const Expr& x, const Indices& at) {
        const Expr& time = at[times.at(node.get()).in_shape];
        return select(halograd::is_finite(x), INT32_MAX,
                      loop.carry().is_reversed ? Expr(loop.steps()) - 1 - time : time);
      }));
    }
  }
  return with_outputs(std::move(outputs));
}

/// After its first bad step, all of a loop is bad. So this is the first node that is bad at that step.
std::pair<NodePtr, std::int64_t> Inspection::first_in_loop(int loop, const Arrays& outputs) const {
  std::vector<NodePtr> nodes = joined(nest_.loops[loop].carries, nest_.loops[loop].members);
  std::erase_if(nodes, [](const NodePtr& node) { return !is_float(node->type); });
  const auto turn = [&](const NodePtr& node) { return number_for("turn", *node, outputs); };
  const NodePtr found = *std::ranges::min_element(nodes, {}, turn);
  return {found, turn(found)};
}

Inspection::Origin Inspection::origin(const Arrays& outputs) const {
  const auto fault = [&](const NodePtr& node) { return number_for("fault", *node, outputs); };
  const ir::NodeMap<int> outermost = nest_.outermost_loops();
  ir::NodeSet sources;
  for (const NodePtr& node : nest_.order) {
    if (node->is_leaf() && is_float(node->type) &&
        (!node->variable || node->variable->role != ir::Variable::Role::Literal))
      sources.insert(node.get());
  }
  const ir::NodeSet from_data = ir::downstream_of(std::move(sources), nest_.order, ir::operands);

  NodePtr first;
  std::optional<std::int64_t> step;
  const std::vector<NodePtr> all = results();
  const auto bad = std::ranges::find_if(all, [&](const NodePtr& node) { return fault(node) > 0; });
  if (bad == all.end()) fail("the values are finite when each is computed by itself");
  for (NodePtr node = *bad; node;) {
    const auto loop = outermost.find(node.get());
    step.reset();
    if (loop != outermost.end()) std::tie(node, step) = first_in_loop(loop->second, outputs);
    first = node;
    std::vector<NodePtr> causes = ir::operands(*node);
    if (node->kind == Node::Kind::Carry && loop == outermost.end()) causes.push_back(nest_.next_of(*node));
    std::erase_if(causes, [&](const NodePtr& cause) {
      const auto own = outermost.find(cause.get());
      return fault(cause) <= 0 || (fault(cause) == Infinite && !from_data.contains(cause.get())) ||
             (loop != outermost.end() && own != outermost.end() && own->second == loop->second);
    });
    node = causes.empty() ? nullptr : std::ranges::max(causes, {}, fault);
  }
  const ir::NodeSet reached = ir::downstream_of({first.get()}, nest_.order, ir::operands);
  const auto named = std::ranges::find_if(nest_.order, [&](const NodePtr& node) {
    return !node->label.empty() && reached.contains(node.get()) && fault(node) > 0;
  });
  return {source_of(*first), named != nest_.order.end() ? (*named)->label : "", live_shape(*first, outputs),
          fault(first) == NotANumber, step};
}

} // namespace halograd
