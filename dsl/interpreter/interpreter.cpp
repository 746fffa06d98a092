#include "halograd/interpreter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include <fmt/format.h>

#include "halograd/error.h"

namespace halograd {
namespace {

using ir::Node;
using ir::Op;
using ir::Scalar;
using Values = ir::NodeMap<std::vector<Scalar>>;

/// Calls `f` with a value of the C++ type that stores `type`.
template <class F> void with_storage(DType type, const F& f) {
  switch (type) {
  case DType::F32: return f(float{});
  case DType::I32: return f(std::int32_t{});
  case DType::U32: return f(std::uint32_t{});
  case DType::I64: return f(std::int64_t{});
  default: return f(std::uint8_t{});
  }
}

/// A node's expressions as a list of steps, each of which refers to earlier ones.
class Formula {
public:
  Formula(const Node& node, const Values& values) {
    ir::ExprMap<std::size_t> slot;
    for (const Expr& e : ir::postorder(node.expressions())) {
      Line& line = lines_.emplace_back(Line{e.get(), {}, e->tensor ? &values.at(e->tensor.get()) : nullptr});
      for (const Expr& arg : e->args) line.args.push_back(slot.at(arg.get()));
      slot.emplace(e.get(), slot.size());
    }
    body_ = slot.at(node.body.get());
    for (const Expr& target : node.targets) targets_.push_back(slot.at(target.get()));
    results_.resize(lines_.size());
  }

  Scalar at(const std::vector<std::int64_t>& point) {
    for (std::size_t i = 0; i < lines_.size(); ++i) results_[i] = evaluate(lines_[i], point);
    return results_[body_];
  }

  /// Where a scatter adds the last result, or -1.
  std::int64_t target(const Shape& shape) const { return offset(shape, targets_); }
  /// Whether the last result takes part in a Unique.
  bool takes_part() const { return results_[targets_.front()].integer != 0; }

private:
  struct Line {
    const ir::ExprNode* expr;
    std::vector<std::size_t> args;
    const std::vector<Scalar>* source;
  };

  std::int64_t offset(const Shape& shape, const std::vector<std::size_t>& indices) const {
    std::int64_t total = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t index = results_[indices[axis]].integer;
      if (index < 0 || index >= shape[axis].capacity()) return -1;
      total = total * shape[axis].capacity() + index;
    }
    return total;
  }

  Scalar evaluate(const Line& line, const std::vector<std::int64_t>& point) const {
    const ir::ExprNode& e = *line.expr;
    if (e.op == Op::Const) return e.value;
    if (e.op == Op::Index) return {.integer = point[e.value.integer]};
    if (e.op == Op::Read) {
      // Both sides of a select are evaluated, so a read may be out of range where it is not used.
      const std::int64_t position = offset(e.tensor->shape, line.args);
      return position < 0 ? Scalar{.real = NAN} : (*line.source)[position];
    }
    std::array<Scalar, 3> args;
    for (std::size_t i = 0; i < line.args.size(); ++i) args[i] = results_[line.args[i]];
    return ir::evaluate(e.op, e.type, e.args.back()->type, std::span(args).first(line.args.size()));
  }

  std::vector<Line> lines_;
  std::size_t body_ = 0;
  std::vector<std::size_t> targets_;
  std::vector<Scalar> results_;
};

std::int64_t live_length(const Dim& dim, const Values& values) {
  return dim.is_counted() ? values.at(dim.count().get())[0].integer * dim.scale() : dim.capacity();
}

std::vector<Scalar> evaluate_unique(const Node& node, const Values& values) {
  Formula formula(node, values);
  std::map<std::int64_t, std::vector<std::int64_t>> positions;
  for (std::int64_t i = 0; i < live_length(node.domain[0], values); ++i) {
    const Scalar key = formula.at({i});
    if (formula.takes_part()) positions[key.integer].push_back(i);
  }
  const ir::UniqueParts parts(node.domain[0].capacity());
  std::vector<Scalar> result(parts.size);
  std::int64_t& count = result[parts.count].integer;
  for (const auto& [key, own] : positions) {
    result[parts.values + count].integer = key;
    result[parts.counts + count].integer = std::ssize(own);
    for (const std::int64_t i : own) result[parts.inverse + i].integer = count;
    ++count;
  }
  return result;
}

std::vector<Scalar> evaluate(const Node& node, const Values& values) {
  if (node.kind == Node::Kind::Unique) return evaluate_unique(node, values);
  const bool reduces = node.reducer != ir::Reducer::None;
  std::vector<Scalar> result(element_count(node.shape),
                             reduces ? ir::identity(node.reducer, node.type) : Scalar{.real = NAN});
  if (node.base) result = values.at(node.base.get());
  std::vector<std::int64_t> extents;
  for (const Dim& dim : node.domain) {
    extents.push_back(live_length(dim, values));
    if (extents.back() == 0) return result;
  }
  Formula formula(node, values);
  std::vector<std::int64_t> point(extents.size(), 0);
  for (bool more = true; more;) {
    const Scalar value = formula.at(point);
    std::int64_t position = 0;
    if (node.kind == Node::Kind::Scatter) position = formula.target(node.shape);
    for (std::size_t axis = 0; node.kind == Node::Kind::Compute && axis < node.shape.size(); ++axis)
      position = position * node.shape[axis].capacity() + point[axis];
    if (position >= 0) {
      Scalar& element = result[position];
      element =
          reduces ? ir::evaluate(combiner(node.reducer), node.type, node.type, std::array{element, value}) : value;
    }
    more = false;
    for (std::size_t axis = point.size(); axis-- > 0 && !more;) {
      more = ++point[axis] < extents[axis];
      if (!more) point[axis] = 0;
    }
  }
  return result;
}

Array first_value(const ir::Variable& variable) {
  Array array = Array::from_bytes(variable.type, variable.data);
  array.elements.resize(element_count(variable.shape), array.elements.empty() ? Scalar() : array.elements.front());
  return array;
}

/// Stores the inputs in `values`, and returns the number of examples.
std::int64_t bind_inputs(const ir::EntryPoint& entry, const Arrays& inputs, Values& values) {
  std::int64_t examples = 0;
  for (const ir::NodePtr& input : entry.inputs) {
    const auto given = inputs.find(input->name);
    if (given == inputs.end()) fail(fmt::format("input '{}' is missing", input->name));
    const std::int64_t capacity = element_count(input->shape);
    const std::int64_t size = std::ssize(given->second.elements);
    const std::int64_t row = entry.is_batched(*input) ? capacity / entry.batch : 0;
    if (row > 0 && examples == 0) examples = std::clamp<std::int64_t>(size / row, 1, entry.batch);
    if (given->second.type != input->type || size != (row > 0 ? examples * row : capacity)) {
      fail(fmt::format("input '{}' is {} {}, but is given {} values of {}", input->name, to_string(input->type),
                       to_string(input->shape), size, to_string(given->second.type)));
    }
    values[input.get()] = given->second.elements;
    values[input.get()].resize(capacity, {.real = NAN});
  }
  return examples > 0 ? examples : entry.batch;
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
      if (type == f32)
        array.elements[i].real = static_cast<double>(stored);
      else
        array.elements[i].integer = type == boolean ? stored != 0 : static_cast<std::int64_t>(stored);
    }
  });
  return array;
}

std::vector<double> Array::values() const {
  std::vector<double> result;
  for (const Scalar& element : elements)
    result.push_back(type == f32 ? element.real : static_cast<double>(element.integer));
  return result;
}

std::vector<std::byte> Array::bytes() const {
  std::vector<std::byte> result(elements.size() * size_of(type));
  with_storage(type, [&]<class T>(T stored) {
    for (std::size_t i = 0; i < elements.size(); ++i) {
      stored = type == f32 ? static_cast<T>(elements[i].real) : static_cast<T>(elements[i].integer);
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
  const std::int64_t examples = bind_inputs(entry, inputs, values);
  for (const ir::NodePtr& node : ir::topological_order(entry.roots())) {
    if (node->kind == Node::Kind::BatchCount) values[node.get()] = {{.integer = examples}};
    if (node->kind == Node::Kind::Variable) values[node.get()] = variables.at(node->variable->name).elements;
    if (!node->is_leaf()) values[node.get()] = evaluate(*node, values);
  }
  for (const ir::Check& check : entry.checks) {
    if (!passes(check, values)) return {};
  }
  for (const auto& update : entry.updates) variables.at(update.variable->name).elements = values.at(update.value.get());
  for (const auto& update : entry.updates) {
    const auto is_finite = [](const Scalar& element) { return std::isfinite(static_cast<float>(element.real)); };
    if (update.stays_finite && !std::ranges::all_of(values.at(update.value.get()), is_finite))
      fail(fmt::format("'{}' is not finite after its update", update.variable->name));
  }
  Arrays outputs;
  for (const auto& [name, value] : entry.outputs) {
    Array& output = outputs[name] = {value->type, values.at(value.get())};
    if (entry.is_batched(*value)) output.elements.resize(output.elements.size() / entry.batch * examples);
  }
  return outputs;
}

} // namespace halograd
