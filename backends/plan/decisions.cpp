#include "backends/plan/decisions.h"

#include "dsl/ir/support.h"
#include "support/digest.h"

namespace halograd::backend {
namespace {

std::string shape_text(const Shape& shape) { return fmt::format("{}", fmt::join(capacities(shape), "x")); }

/// The innermost extents, since those decide how vectors and tiles fit.
void add_extents(Traits& traits, std::string_view stem, const Shape& shape) {
  constexpr std::size_t described = 5;
  for (std::size_t i = 0; i < std::min(shape.size(), described); ++i)
    traits.push_back(
        {fmt::format("{}.extent{}", stem, i), static_cast<double>(shape[shape.size() - 1 - i].capacity())});
  traits.push_back({fmt::format("{}.points", stem), static_cast<double>(element_count(shape))});
}

Traits subgraph_traits(const std::vector<ir::NodePtr>& nodes, const ir::NodeMap<std::size_t>& tensors, double work) {
  double elements = 0;
  double largest = 0;
  double instructions = 0;
  for (const auto& [tensor, number] : tensors) {
    elements += static_cast<double>(element_count(tensor->shape));
    largest = std::max(largest, static_cast<double>(element_count(tensor->shape)));
  }
  for (const ir::NodePtr& node : nodes) {
    for (const Expr& e : node->is_leaf() ? Indices() : ir::postorder(node->expressions()))
      instructions += is_float(e->type) ? ir::info(e->op).cost : 0;
  }
  Traits traits = {{"subgraph.work", work},
                   {"subgraph.nodes", static_cast<double>(nodes.size())},
                   {"subgraph.tensors", static_cast<double>(tensors.size())},
                   {"subgraph.elements", elements},
                   {"subgraph.largest", largest},
                   {"subgraph.instructions", instructions}};
  add_extents(traits, "first", nodes.front()->shape);
  const auto sum = std::ranges::max_element(nodes, {}, [](const ir::NodePtr& n) { return element_count(n->domain); });
  add_extents(traits, "domain", (*sum)->domain);
  return traits;
}

} // namespace

Subject subject_of(std::string_view kind, const std::vector<ir::NodePtr>& nodes) {
  ir::NodeMap<std::size_t> tensors;
  for (const ir::NodePtr& node : nodes) tensors.emplace(node.get(), tensors.size());
  std::string text(kind);
  double work = 0;
  for (const ir::NodePtr& node : nodes) {
    text += fmt::format("\n{} {} {}:", shape_text(node->shape), shape_text(node->domain), to_string(node->reducer));
    constexpr double products_in_a_cycle = 16;
    work += node->is_leaf() ? 0
                            : static_cast<double>(element_count(node->shape)) +
                                  static_cast<double>(element_count(node->domain)) / products_in_a_cycle;
    ir::ExprMap<std::size_t> numbers;
    for (const Expr& e : node->is_leaf() ? Indices() : ir::postorder(node->expressions())) {
      numbers.emplace(e.get(), numbers.size());
      text += fmt::format(" {} {} {} {}", ir::info(e->op).name, to_string(e->type), e->value.integer, e->value.real);
      for (const Expr& arg : e->args) text += fmt::format(",{}", numbers.at(arg.get()));
      if (e->tensor)
        text += fmt::format(" {} {}", tensors.emplace(e->tensor.get(), tensors.size()).first->second,
                            shape_text(e->tensor->shape));
    }
  }
  Shape shown = nodes.front()->shape;
  std::erase_if(shown, ir::is_unit);
  return {digest(text), fmt::format("{} {}", kind, shown.empty() ? "1" : shape_text(shown)), work, std::string(kind),
          subgraph_traits(nodes, tensors, work)};
}

void set_decision(Schedule& schedule, const Decision& decision) {
  const auto found = std::ranges::find(schedule, decision.name, &Decision::name);
  (found != schedule.end() ? *found : schedule.emplace_back()) = decision;
}

PlanChooser replay_plan(PlanSchedules stored) {
  return [stored = std::move(stored)](const Subject& subject, const Choice& choice) {
    const auto schedule = stored.find(subject.digest);
    if (schedule == stored.end()) return choice.preferred;
    const auto found = std::ranges::find(schedule->second, choice.name, &Decision::name);
    return found != schedule->second.end() && choice.is_legal(found->value) ? found->value : choice.preferred;
  };
}

std::int64_t PlanDecider::ask(const Subject& subject, Choice choice) {
  if (const auto [number, is_new] = numbers_.try_emplace({subject.digest, choice.name}, decisions_.size()); !is_new) {
    PlanDecision& earlier = decisions_[number->second];
    earlier.subject.work += subject.work;
    earlier.entries.insert(entry_);
    return choice.is_legal(earlier.value) ? earlier.value : choice.preferred;
  }
  choice.values.push_back(choice.preferred);
  std::ranges::sort(choice.values);
  choice.values.erase(std::unique(choice.values.begin(), choice.values.end()), choice.values.end());
  const std::int64_t value = choose_ ? choose_(subject, choice) : choice.preferred;
  if (!choice.is_legal(value)) throw InternalError(fmt::format("{}={} is not a legal decision", choice.name, value));
  decisions_.push_back({subject, std::move(choice), value, {entry_}});
  return value;
}

bool PlanDecider::ask_flag(const Subject& subject, const std::string& name, bool preferred, bool plausible) {
  const std::vector<std::int64_t> both = {0, 1};
  return ask(subject, {name, plausible ? both : std::vector<std::int64_t>(), preferred ? 1 : 0, both}) != 0;
}

} // namespace halograd::backend
