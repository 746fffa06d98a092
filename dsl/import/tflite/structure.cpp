#include "dsl/import/tflite/structure.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace halograd::detail {

Structure::Structure(const ModelGraph& graph) : graph(graph), users_(graph.operators.size()), budget_(graph) {
  for (const ModelGraph::Operator& op : graph.operators) {
    const int number = size();
    names_.push_back(graph.name_of(op));
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      if (source(number, i) >= 0 && !is(number, {"SHAPE"})) users_[source(number, i)].push_back({number, i});
    }
  }
  for (const std::int64_t index : graph.outputs) {
    if (graph.producers[index] >= 0) users_[graph.producers[index]].push_back({-1, 0});
  }
}

bool Structure::is(int op, std::initializer_list<std::string_view> names) const {
  return op >= 0 && std::ranges::count(names, names_[op]) > 0;
}

std::int64_t Structure::input(int op, int number) const {
  return op >= 0 && number < std::ssize(graph.operators[op].inputs) ? graph.operators[op].inputs[number] : -1;
}

std::int64_t Structure::output(int op) const {
  return op >= 0 && !graph.operators[op].outputs.empty() ? graph.operators[op].outputs[0] : -1;
}

int Structure::source(int op, int number) const {
  const std::int64_t tensor = input(op, number);
  return tensor >= 0 && graph.producers[tensor] < op ? graph.producers[tensor] : -1;
}

const std::vector<InputSlot>& Structure::users(int op) const {
  static const std::vector<InputSlot> none;
  return op >= 0 ? users_[op] : none;
}

int Structure::sole_user(int op) const { return users(op).size() == 1 ? users(op)[0].op : -1; }

Numbers Structure::extents(std::int64_t tensor) const {
  const auto* shape = tensor >= 0 ? graph.tensor(tensor).shape() : nullptr;
  return size_of(shape) <= most_model_rank ? numbers_of(shape) : Numbers();
}

std::int64_t Structure::stored(InputSlot slot) const {
  if (input(slot.op, slot.input) < 0) return -1;
  const std::int64_t tensor = graph.stored_as(input(slot.op, slot.input));
  return graph.holds_floats(tensor) ? tensor : -1;
}

std::optional<InputSlot> Structure::constant_behind(InputSlot slot) const {
  for (int steps = 0; steps < reach; ++steps) {
    if (stored(slot) >= 0) return slot;
    slot = {source(slot.op, slot.input), 0};
    if (!moves(slot.op)) break;
  }
  return std::nullopt;
}

std::optional<Structure::WithConstant> Structure::with_constant(int op) const {
  const auto operand = [&](int input) {
    return constant_behind(is(source(op, input), {"FILL"}) ? InputSlot{source(op, input), 1} : InputSlot{op, input});
  };
  const std::optional<InputSlot> left = operand(0);
  const std::optional<InputSlot> right = operand(1);
  if (left.has_value() == right.has_value()) return std::nullopt;
  return WithConstant{left ? *left : *right, source(op, left ? 1 : 0), left.has_value()};
}

const Contents& Structure::contents(InputSlot constant) const {
  const std::int64_t tensor = stored(constant);
  const auto [entry, is_new] = contents_.try_emplace(tensor);
  Contents& found = entry->second;
  if (!is_new) return found;
  budget_.spend(tensor);
  return found = Contents(graph.floats_of(tensor), extents(tensor).empty() ? 1 : extents(tensor).back());
}

} // namespace halograd::detail
