#include "halograd/ir/program.h"

#include <algorithm>

#include <fmt/format.h>

#include "halograd/error.h"

namespace halograd::ir {

std::vector<NodePtr> EntryPoint::roots() const {
  std::vector<NodePtr> all;
  for (const Check& check : checks) {
    for (NodePtr& part : nodes_of(check)) all.push_back(std::move(part));
  }
  for (const Output& output : outputs) all.push_back(output.value);
  for (const Update& update : updates) all.push_back(update.value);
  for (const auto& [carry, next] : links) all.insert(all.end(), {carry, next});
  return all;
}

void EntryPoint::replace_roots(const std::function<NodePtr(const NodePtr&)>& replacement) {
  for (Check& check : checks) check = with_nodes(check, replacement);
  for (Output& output : outputs) output.value = replacement(output.value);
  for (Update& update : updates) update.value = replacement(update.value);
  for (Link& link : links) link = {replacement(link.carry), replacement(link.next)};
}

bool EntryPoint::is_batched(const Node& node) const {
  return batch_count && !node.shape.empty() && node.shape.front().count() == batch_count;
}

int EntryPoint::length_number(const Dim& dim) const {
  const auto found = std::ranges::find(lengths, dim.count());
  return found != lengths.end() ? static_cast<int>(found - lengths.begin()) : -1;
}

std::set<const Variable*> Program::finite_variables() const {
  std::set<const Variable*> found;
  for (const EntryPoint& one : entries) {
    for (const EntryPoint::Update& update : one.updates) {
      if (update.stays_finite) found.insert(update.variable.get());
    }
  }
  return found;
}

std::set<const Variable*> Program::frozen_variables() const {
  std::set<const Variable*> found;
  for (const VariablePtr& variable : variables) {
    if (variable->role == Variable::Role::Parameter || variable->role == Variable::Role::Constant)
      found.insert(variable.get());
  }
  for (const EntryPoint& one : entries) {
    if (one.name == initialize_entry) continue;
    for (const EntryPoint::Update& update : one.updates) found.erase(update.variable.get());
  }
  return found;
}

const EntryPoint& Program::entry(std::string_view entry_name) const {
  std::vector<std::string> names;
  for (const EntryPoint& candidate : entries) {
    if (candidate.name == entry_name) return candidate;
    names.push_back(candidate.name);
  }
  throw Error(fmt::format("step '{}' has no entry point '{}'; it has {}", name, entry_name, fmt::join(names, ", ")));
}

} // namespace halograd::ir
