#include "halograd/interpreter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include <fmt/format.h>

#include "dsl/interpreter/evaluate.h"
#include "halograd/error.h"
#include "support/half.h"

namespace halograd {
namespace {

using ir::Node;
using ir::Op;
using ir::Scalar;
using ir::Values;

/// Calls `f` with a value of the C++ type that stores `type`.
template <class F> void with_storage(DType type, const F& f) {
  switch (type) {
  case DType::F16: return f(Half{});
  case DType::BF16: return f(BrainFloat{});
  case DType::F32: return f(float{});
  case DType::F64: return f(double{});
  case DType::I8: return f(std::int8_t{});
  case DType::I32: return f(std::int32_t{});
  case DType::U32: return f(std::uint32_t{});
  case DType::I64: return f(std::int64_t{});
  default: return f(std::uint8_t{});
  }
}

template <class T> Scalar loaded(T stored) {
  if constexpr (std::is_integral_v<T>)
    return {.integer = +stored};
  else if constexpr (std::is_floating_point_v<T>)
    return {.real = stored};
  else
    return {.real = widened(stored)};
}

template <class T> T stored_as(const Scalar& element) {
  if constexpr (std::is_same_v<T, Half>)
    return as_half(static_cast<float>(element.real));
  else if constexpr (std::is_same_v<T, BrainFloat>)
    return as_brain_float(static_cast<float>(element.real));
  else if constexpr (std::is_integral_v<T>)
    return static_cast<T>(element.integer);
  else
    return static_cast<T>(element.real);
}

Array first_value(const ir::Variable& variable) {
  Array array = Array::from_bytes(variable.type, variable.data.all());
  array.elements.resize(element_count(variable.shape), array.elements.empty() ? Scalar() : array.elements.front());
  return array;
}

void bind_lengths(const ir::EntryPoint& entry, const Arrays& inputs, Values& values) {
  for (const ir::NodePtr& axis : entry.lengths) {
    const auto given = inputs.find(axis->name);
    const auto length = given != inputs.end() ? std::llround(given->second.values().at(0)) : axis->capacity;
    if (length < 1 || length > axis->capacity)
      fail(fmt::format("the axis '{}' takes a length of 1 to {}, not {}", axis->name, axis->capacity, length));
    values[axis.get()] = {{.integer = length}};
  }
}

/// The shape in which a call brings an input or gets an output.
ir::Point given_extents(const ir::EntryPoint& entry, const Node& node, const Values& values) {
  ir::Point extents;
  for (const Dim& dim : node.shape) {
    const bool is_given = entry.length_number(dim) >= 0 || (extents.empty() && entry.is_batched(node));
    extents.push_back(is_given ? values.at(dim.count().get())[0].integer * dim.scale() : dim.capacity());
  }
  return extents;
}

void bind_inputs(const ir::EntryPoint& entry, const Arrays& inputs, Values& values) {
  if (entry.batch_count) values[entry.batch_count.get()] = {{.integer = entry.batch}};
  bool is_counted = false;
  for (const ir::NodePtr& input : entry.inputs) {
    const auto given = inputs.find(input->name);
    if (given == inputs.end()) fail(fmt::format("input '{}' is missing", input->name));
    const auto shape = [&] {
      const ir::Point extents = given_extents(entry, *input, values);
      return Shape(extents.begin(), extents.end());
    };
    const std::int64_t size = std::ssize(given->second.elements);
    const Shape full = shape();
    if (entry.is_batched(*input) && !std::exchange(is_counted, true))
      values[entry.batch_count.get()][0].integer =
          std::clamp<std::int64_t>(size / (element_count(full) / entry.batch), 1, entry.batch);
    if (given->second.type != input->type || size != element_count(shape())) {
      fail(fmt::format("input '{}' is {} {}, but is given {} values of {}", input->name, to_string(input->type),
                       to_string(full), size, to_string(given->second.type)));
    }
    std::vector<Scalar>& own = values[input.get()] = std::vector(element_count(input->shape), Scalar{.real = NAN});
    auto next = given->second.elements.begin();
    ir::for_each_point(capacities(shape()), {}, input->shape,
                       [&](const ir::Point&, std::int64_t i) { own[i] = *next++; });
  }
}

/// False if the batch is to be skipped.
bool passes(const ir::Check& check, const Values& values) {
  const Scalar value = values.at(check.value.get())[0];
  if (!check.position) {
    if (std::isfinite(static_cast<float>(value.real))) return true;
    if (!check.skips) fail(fmt::format("{} is not finite", check.subject));
    return false;
  }
  const std::int64_t position = values.at(check.position.get())[0].integer;
  if (position == INT32_MAX) return true;
  const std::int64_t last = values.at(check.limit.get())[0].integer - 1;
  if (position == INT32_MIN) fail(fmt::format("{} is {}, and must be {}", check.subject, value.integer, last + 1));
  if (position < 0 && value.integer <= last)
    fail(fmt::format("{} is {}, which is too small", check.subject, value.integer));
  if (position < 0)
    fail(fmt::format("{} is {}, which is more than the capacity of {}", check.subject, value.integer, last));
  fail(fmt::format("{} is {} at row-major position {}, outside 0 to {}", check.subject, value.integer, position, last));
}

} // namespace

Array Array::of(DType type, const std::vector<double>& values) {
  Array array{type, {}};
  for (const double value : values)
    array.elements.push_back(ir::evaluate(Op::Cast, type, f32, std::array{Scalar{.real = value}}));
  return array;
}

Array Array::from_bytes(DType type, std::span<const std::byte> bytes) {
  Array array{type, std::vector<Scalar>(bytes.size() / size_of(type))};
  with_storage(type, [&](auto stored) {
    for (std::size_t i = 0; i < array.elements.size(); ++i) {
      std::memcpy(&stored, &bytes[i * sizeof stored], sizeof stored);
      array.elements[i] = loaded(stored);
      if (type == boolean) array.elements[i].integer = array.elements[i].integer != 0 ? 1 : 0;
    }
  });
  return array;
}

std::vector<double> Array::values() const {
  std::vector<double> result;
  for (const Scalar& element : elements)
    result.push_back(is_float(type) ? element.real : static_cast<double>(element.integer));
  return result;
}

std::vector<std::byte> Array::bytes() const {
  std::vector<std::byte> result(elements.size() * size_of(type));
  with_storage(type, [&]<class T>(T stored) {
    for (std::size_t i = 0; i < elements.size(); ++i) {
      stored = stored_as<T>(elements[i]);
      std::memcpy(&result[i * sizeof stored], &stored, sizeof stored);
    }
  });
  return result;
}

Interpreter::Interpreter(ir::Program program, std::int64_t seed) : program_(std::move(program)) {
  for (const ir::VariablePtr& variable : program_.variables) variables[variable->name] = first_value(*variable);
  run(ir::initialize_entry, {{"seed", {i64, {{.integer = seed}}}}});
}

Arrays Interpreter::run(std::string_view entry_name, const Arrays& inputs) {
  const ir::EntryPoint& entry = program_.entry(entry_name);
  Values values;
  bind_lengths(entry, inputs, values);
  bind_inputs(entry, inputs, values);
  for (const ir::NodePtr& node : ir::topological_order(entry.roots())) {
    if (node->kind == Node::Kind::Variable) values[node.get()] = variables.at(node->variable->name).elements;
  }
  ir::evaluate_nodes(entry, values);
  for (const ir::Check& check : entry.checks) {
    if (!passes(check, values)) return {};
  }
  for (const auto& update : entry.updates) variables.at(update.variable->name).elements = values.at(update.value.get());
  for (const auto& update : entry.updates) {
    const auto is_finite = [&](const Scalar& element) { return ir::is_finite_as(update.value->type, element.real); };
    if (update.stays_finite && !std::ranges::all_of(values.at(update.value.get()), is_finite))
      fail(fmt::format("'{}' is not finite after its update", update.variable->name));
  }
  Arrays outputs;
  for (const auto& [name, value] : entry.outputs) {
    Array& output = outputs[name] = {value->type, {}};
    const std::vector<Scalar>& all = values.at(value.get());
    ir::for_each_point(given_extents(entry, *value, values), {}, value->shape,
                       [&](const ir::Point&, std::int64_t i) { output.elements.push_back(all[i]); });
  }
  return outputs;
}

} // namespace halograd
