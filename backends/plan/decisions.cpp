#include "backends/plan/decisions.h"

#include "dsl/ir/support.h"
#include "support/digest.h"

namespace halograd::backend {
namespace {

std::string shape_text(const Shape& shape) { return fmt::format("{}", fmt::join(capacities(shape), "x")); }

} // namespace

Subject subject_of(std::string_view kind, const std::vector<ir::NodePtr>& nodes) {
  ir::NodeMap<std::size_t> tensors;
  for (const ir::NodePtr& node : nodes) tensors.emplace(node.get(), tensors.size());
  std::string text(kind);
  for (const ir::NodePtr& node : nodes) {
    text += fmt::format("\n{} {} {}:", shape_text(node->shape), shape_text(node->domain), to_string(node->reducer));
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
  return {digest(text), fmt::format("{} {}", kind, shown.empty() ? "1" : shape_text(shown))};
}

PlanChooser replay_plan(PlanSchedules stored) {
  return [stored = std::move(stored)](const Subject& subject, const Choice& choice) {
    const auto schedule = stored.find(subject.digest);
    if (schedule == stored.end()) return choice.preferred;
    const auto found = std::ranges::find(schedule->second, choice.name, &Decision::name);
    return found != schedule->second.end() && choice.is_legal(found->value) ? found->value : choice.preferred;
  };
}

PlanSchedules departures(const std::vector<PlanDecision>& decisions) {
  PlanSchedules found;
  for (const auto& [subject, choice, value] : decisions) {
    if (value != choice.preferred) found[subject.digest].push_back({choice.name, value});
  }
  return found;
}

std::int64_t PlanDecider::ask(const Subject& subject, Choice choice) {
  const auto [answer, is_new] = answers_.try_emplace({subject.digest, choice.name});
  if (!is_new && choice.is_legal(answer->second)) return answer->second;
  if (!is_new) return choice.preferred;
  choice.values.push_back(choice.preferred);
  std::ranges::sort(choice.values);
  choice.values.erase(std::unique(choice.values.begin(), choice.values.end()), choice.values.end());
  const std::int64_t value = choose_ ? choose_(subject, choice) : choice.preferred;
  if (!choice.is_legal(value)) throw InternalError(fmt::format("{}={} is not a legal decision", choice.name, value));
  decisions_.push_back({subject, std::move(choice), value});
  return answer->second = value;
}

bool PlanDecider::ask_flag(const Subject& subject, const std::string& name, bool preferred, bool plausible) {
  const std::vector<std::int64_t> both = {0, 1};
  return ask(subject, {name, plausible ? both : std::vector<std::int64_t>(), preferred ? 1 : 0, both}) != 0;
}

} // namespace halograd::backend
