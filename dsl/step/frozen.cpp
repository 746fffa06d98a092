// What users say about the storage of frozen weights.

#include "halograd/frozen.h"

#include <fmt/core.h>

#include "dsl/ir/support.h"
#include "dsl/step/narrow_parameters.h"
#include "dsl/step/step_data.h"
#include "support/name_pattern.h"

namespace halograd {
namespace {

/// The bits from `lowest` on of each value.
std::vector<std::uint8_t> packed_bits(std::span<const std::uint8_t> values, const Shape& shape, Packing packing,
                                      int lowest) {
  const std::int64_t length = shape[1].capacity();
  const std::int64_t inner = element_count(part(shape, 2));
  const std::int64_t bytes = packing.bytes_for(length);
  std::vector<std::uint8_t> packed(shape[0].capacity() * bytes * inner);
  for (std::int64_t at = 0; at < length; ++at) {
    const std::int64_t byte = packing.byte_of(at);
    const std::int64_t shift = packing.shift_of(at);
    for (std::int64_t row = 0; row < shape[0].capacity(); ++row) {
      for (std::int64_t i = 0; i < inner; ++i) {
        const int own = values[(row * length + at) * inner + i] >> lowest & ((1 << packing.bits) - 1);
        packed[(row * bytes + byte) * inner + i] |= own << shift;
      }
    }
  }
  return packed;
}

} // namespace

void set_frozen_type(Step& step, FrozenType type, std::string_view pattern, Location where) {
  const OperatorScope scope("set_frozen_type", where);
  const NamePattern<Error> chosen{std::string(pattern)};
  bool is_found = false;
  for (const auto& variable : step.data().variables) {
    if (variable->role != ir::Variable::Role::Parameter || !chosen.matches(variable->name)) continue;
    variable->frozen_type = type;
    is_found = true;
  }
  if (!is_found) fail(fmt::format("no parameter's whole name matches '{}'", pattern));
}

void store_as(Step& step, const Tensor& parameter, const Tensor& formula, Location where) {
  const OperatorScope scope("store_as", where);
  const std::shared_ptr<ir::Variable> variable = step.data().variable_of(parameter);
  if (variable->role != ir::Variable::Role::Parameter) fail(fmt::format("'{}' is not a parameter", variable->name));
  if (formula.shape() != variable->shape) {
    fail(fmt::format("'{}' has shape {}, and the formula has {}", variable->name, to_string(variable->shape),
                     to_string(formula.shape())));
  }
  for (const ir::NodePtr& node : ir::topological_order({formula.node()})) {
    if (node->is_leaf() &&
        (node->kind != ir::Node::Kind::Variable || node->variable->role < ir::Variable::Role::Constant))
      fail(fmt::format("the formula for '{}' must be made of constants alone", variable->name));
  }
  const bool is_ready = formula.type() == variable->type && !formula.node()->is_leaf();
  variable->formula = (is_ready ? formula : cast(formula, variable->type)).node();
  variable->frozen = true;
  variable->data = {};
  std::erase_if(step.data().entry(ir::initialize_entry).writes,
                [&](const detail::Write& write) { return write.variable == variable; });
}

Tensor packed_constant(Step& step, std::string_view name, const Shape& shape, int bits,
                       std::span<const std::uint8_t> values, Location where) {
  const OperatorScope scope("packed_constant", where);
  check_shape(shape);
  if (bits < 1 || bits > 8) fail(fmt::format("{} bits are outside 1 to 8", bits));
  if (shape.size() < 2 || std::ssize(values) != element_count(shape))
    fail(fmt::format("{} values do not fill shape {}, or it has fewer than two axes", values.size(), to_string(shape)));
  if (const int largest = std::ranges::max(values); largest >> bits != 0)
    fail(fmt::format("the value {} does not fit {} bits", largest, bits));
  // A width that is no power of two is a sum of such, each in a constant of its own.
  std::vector<std::pair<Packing, Tensor>> planes;
  for (int done = 0; done < bits; done += planes.back().first.bits) {
    const Packing packing{static_cast<int>(std::bit_floor(static_cast<unsigned>(bits - done)))};
    const std::vector<std::uint8_t> packed = packed_bits(values, shape, packing, done);
    const Shape stored = with(shape, 1, packing.bytes_for(shape[1].capacity()));
    planes.emplace_back(packing, step.constant(name, constant(stored, u8, std::as_bytes(std::span(packed)))));
  }
  return compute(shape, [&](const Indices& at) {
    Expr total = 0;
    int done = 0;
    for (const auto& [packing, bytes] : planes)
      total = total + detail::unpacked(bytes, packing, at) * (1 << std::exchange(done, done + packing.bits));
    return total;
  });
}

} // namespace halograd
