#include "dsl/step/step_data.h"

#include "dsl/ir/support.h"
#include "halograd/interpreter.h"

#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "dsl/ops/support.h"

namespace halograd::detail {

using Role = ir::Variable::Role;

namespace {

ir::Bytes converted(const ir::Bytes& data, DType from, DType to) {
  if (from == to) return data;
  std::vector<std::byte> all;
  data.for_each_piece([&](std::int64_t, std::span<const std::byte> piece) {
    all = joined(std::move(all), Array::of(to, Array::from_bytes(from, piece).values()).bytes());
  });
  return ir::Bytes(std::move(all));
}

} // namespace

std::string free_name(const std::string& wanted, const std::function<bool(const std::string&)>& is_taken) {
  std::string name = wanted;
  for (int n = 2; is_taken(name); ++n) name = fmt::format("{}_{}", wanted, n);
  return name;
}

void check_name(std::string_view what, std::string_view name) {
  constexpr std::size_t longest = 1000;
  const bool has_control = std::ranges::any_of(name, [](unsigned char c) { return c < ' '; });
  if (name.empty() || name.size() > longest || has_control || name == "__metadata__")
    fail(fmt::format("the name of {} must have 1 to {} characters, and no control characters", what, longest));
  try {
    nlohmann::json(name).dump();
  } catch (const nlohmann::json::exception&) {
    fail(fmt::format("the name of {} is not UTF-8", what));
  }
}

bool in_scope(std::string_view name, std::string_view scope) {
  return scope.empty() || name == scope || (name.starts_with(scope) && name[scope.size()] == '.');
}

EntryData& StepData::entry(std::string_view entry_name) {
  const auto found = std::ranges::find(entries, entry_name, &EntryData::name);
  if (found != entries.end()) return *found;
  return entries.emplace_back(EntryData{.name = std::string(entry_name), .training = entry_name == ir::train_entry});
}

Tensor StepData::declare(ir::Variable variable) {
  check_name("a variable", variable.name);
  check_shape(variable.shape);
  for (Dim& dim : variable.shape) dim = dim.capacity();
  variable.clock = clock;
  const auto shared = std::make_shared<ir::Variable>(std::move(variable));
  if (!by_name.emplace(shared->name, shared).second) fail(fmt::format("two variables are named '{}'", shared->name));
  variables.push_back(shared);
  return Tensor(ir::make_variable_read(shared, *clock));
}

std::string StepData::unused_name(const std::string& wanted) const {
  return free_name(wanted, [&](const std::string& candidate) { return by_name.contains(candidate); });
}

std::shared_ptr<ir::Variable> StepData::variable_of(const Tensor& tensor) const {
  const ir::NodePtr node = tensor.node();
  if (node->kind != ir::Node::Kind::Variable || node->variable->role == Role::Literal)
    fail(fmt::format("this tensor of shape {} is not a parameter, state or scalar", to_string(tensor.shape())));
  if (node->variable->clock != clock) fail(fmt::format("'{}' belongs to another step", node->variable->name));
  return by_name.at(node->variable->name);
}

Write StepData::write(const Tensor& variable, const Operand& value) {
  const ir::VariablePtr target = variable_of(variable);
  const Tensor source = value.literal.defined() ? full({}, value.literal) : value.tensor;
  if (is_float(source.type()) && !is_float(target->type))
    fail(fmt::format("'{}' is {}, and the value is {}; cast it", target->name, to_string(target->type),
                     to_string(source.type())));
  if (!open_loop_steps().empty()) {
    const auto is_placeholder = [](const ir::NodePtr& node) {
      return node->kind == ir::Node::Kind::Input && node->name.empty();
    };
    if (std::ranges::any_of(ir::topological_order({source.node()}), is_placeholder)) {
      fail(fmt::format("{} at each step of a scan; make it a carry or an output, and use that after the loop",
                       target->role == Role::Progress ? "a metric or a counter would change"
                                                      : fmt::format("'{}' would be assigned", target->name)));
    }
  }
  const Tensor wide = cast(broadcast_to(source, target->shape), target->type);
  const Tensor whole = compute(target->shape, [&](const Indices& at) { return cast(wide(at), target->type); });
  return {.time = (*clock)++, .variable = target, .value = whole.node()};
}

void StepData::initialize(const Tensor& variable, const Tensor& value) {
  const std::shared_ptr<ir::Variable> target = variable_of(variable);
  const ir::NodePtr node = value.node();
  const bool converts = value.type() == target->type || (is_float(value.type()) && is_float(target->type));
  const bool alike = converts && capacities(value.shape()) == capacities(target->shape);
  if (alike && node->kind == ir::Node::Kind::Variable && node->variable->role == Role::Literal) {
    target->data = converted(node->variable->data, value.type(), target->type);
  } else if (!node->is_map() || !ir::is_const(node->body, 0)) {
    Write first = write(variable, value);
    entry(ir::initialize_entry).writes.push_back(std::move(first));
  }
}

} // namespace halograd::detail
