// Stores frozen parameters in their frozen types: the parts, their first values, and the formulas that widen them.

#include "dsl/step/narrow_parameters.h"

#include <cstring>

#include <fmt/core.h>

#include "dsl/ir/support.h"
#include "dsl/step/step_data.h"
#include "halograd/elementwise.h"
#include "support/adapter_names.h"

namespace halograd::detail {
namespace {

using ir::NarrowParameter;
using ir::NodePtr;

bool has_codes(FrozenType type) { return type == FrozenType::Int8 || type == FrozenType::Int4; }

Quantization quantization_of(const NarrowParameter& narrow) {
  return {narrow.type == FrozenType::Int8 ? 8 : 4, capacities(narrow.parameter->shape)};
}

/// A part of the parameter's first value. Fails if one of them cannot be stored.
std::vector<float> first_values(const NarrowParameter& narrow, std::int64_t first, std::int64_t count) {
  const ir::Variable& parameter = *narrow.parameter;
  const bool is_one_for_all = parameter.data.size() == sizeof(float);
  std::vector<float> values(is_one_for_all ? 1 : count);
  parameter.data.read(is_one_for_all ? 0 : first * size_of(f32), std::as_writable_bytes(std::span(values)));
  values.resize(count, float{values[0]});
  const auto is_too_large = [&](float value) {
    if (has_codes(narrow.type)) return !std::isfinite(widened(as_brain_float(value)));
    return narrow.type == FrozenType::F16 && std::isfinite(value) && !std::isfinite(widened(as_half(value)));
  };
  if (const auto bad = std::ranges::find_if(values, is_too_large); bad != values.end())
    throw Error(fmt::format("'{}' holds {}, which does not fit {}", parameter.name, *bad, to_string(narrow.type)));
  return values;
}

ir::Bytes::Reader reader_of_halves(const NarrowParameter& narrow) {
  return [narrow](std::int64_t offset, std::span<std::byte> out) {
    std::byte* next = out.data();
    for (const float value : first_values(narrow, offset / 2, std::ssize(out) / 2)) {
      const std::uint16_t bits = narrow.type == FrozenType::F16 ? as_half(value).bits : as_brain_float(value).bits;
      std::memcpy(std::exchange(next, next + sizeof bits), &bits, sizeof bits);
    }
  };
}

/// Of the codes, or else of the scales.
ir::Bytes::Reader reader_of_rows(const NarrowParameter& narrow, bool gives_codes) {
  return [narrow, gives_codes](std::int64_t offset, std::span<std::byte> out) {
    const Quantization format = quantization_of(narrow);
    std::vector<std::uint8_t> codes(format.code_bytes());
    std::vector<BrainFloat> scales(format.scales());
    const auto row = gives_codes ? std::as_bytes(std::span(codes)) : std::as_bytes(std::span(scales));
    while (!out.empty()) {
      const std::int64_t number = offset / std::ssize(row);
      format.encode(first_values(narrow, number * format.values(), format.values()).data(), codes.data(),
                    scales.data());
      const auto rest = row.subspan(offset % std::ssize(row));
      const std::size_t size = std::min(rest.size(), out.size());
      std::memcpy(out.data(), rest.data(), size);
      out = out.subspan(size);
      offset += static_cast<std::int64_t>(size);
    }
  };
}

std::vector<ir::VariablePtr> parts_of(const NarrowParameter& narrow) {
  const ir::Variable& parameter = *narrow.parameter;
  const auto part = [&](const char* ending, DType type, const Dim& length, const ir::Bytes::Reader& reader) {
    const Shape shape = with(parameter.shape, 1, length);
    return std::make_shared<const ir::Variable>(ir::Variable{
        .name = parameter.name + ending,
        .role = ir::Variable::Role::Constant,
        .type = type,
        .shape = shape,
        .data = parameter.data.empty() ? ir::Bytes() : ir::Bytes(element_count(shape) * size_of(type), reader)});
  };
  const std::int64_t length = parameter.shape[1].capacity();
  if (!has_codes(narrow.type))
    return {part(" (16 bits)", narrow.type == FrozenType::F16 ? f16 : bf16, length, reader_of_halves(narrow))};
  const Quantization format = quantization_of(narrow);
  return {part(" (codes)", format.packing.bits == 8 ? i8 : u8, format.packing.bytes_for(length),
               reader_of_rows(narrow, true)),
          part(" (scales)", bf16, format.groups(), reader_of_rows(narrow, false))};
}

Expr scale_of_group(const Tensor& scales, const Indices& at) {
  return scales(with(at, 1, at[1] / Quantization::group));
}

NodePtr decoded(const NarrowParameter& narrow) {
  const Tensor stored(ir::make_variable_read(narrow.parts[0]));
  return ir::make_map(narrow.parameter->shape, [&](const Indices& at) {
    if (!has_codes(narrow.type)) return stored(at);
    const Quantization format = quantization_of(narrow);
    const Expr code = unpacked(stored, format.packing, at) - format.stored_offset();
    return cast(code, f32) * scale_of_group(Tensor(ir::make_variable_read(narrow.parts[1])), at);
  });
}

/// An element as one formula. Each use then draws it again, and the f32 matrix is not stored.
Expr formula_at(const Tensor& tensor, const Indices& at) {
  Expr formula = tensor(at);
  for (Expr last; last.get() != formula.get();) {
    formula = ir::rewrite_one(last = formula, [](const Expr& e, std::vector<Expr> args) {
      const bool reads_map = e->op == ir::Op::Read && e->tensor->is_map() && !args.empty();
      return reads_map ? ir::inline_at(*e->tensor, args) : ir::with_args(e, std::move(args));
    });
  }
  return formula;
}

/// The parts' values as formulas, as `Quantization::encode` has them, for a first value that is drawn at random.
std::vector<NodePtr> encoded(const NarrowParameter& narrow, const Tensor& drawn) {
  const auto value = [&](const Indices& at) { return formula_at(drawn, at); };
  const Shape& shape = narrow.parts[0]->shape;
  if (!has_codes(narrow.type))
    return {ir::make_map(shape, [&](const Indices& at) { return cast(value(at), narrow.parts[0]->type); })};
  const Quantization format = quantization_of(narrow);
  const auto within = [&](const Indices& at, const Expr& i) {
    return with(at, 1, minimum(i, drawn.dim(1).capacity() - 1));
  };
  const auto extreme = [&](ir::Reducer reducer) {
    const Indices at = ir::open_indices(narrow.parts[1]->shape);
    const Expr i = ir::open_index(Quantization::group);
    return Tensor(
        ir::make_node(ir::compute_node(at, value(within(at, at[1] * Quantization::group + i)), reducer, {i})));
  };
  const Tensor low = extreme(ir::Reducer::Min);
  const Tensor high = extreme(ir::Reducer::Max);
  const Tensor scales = compute(narrow.parts[1]->shape, [&](const Indices& at) {
    return cast(select(-low(at) > high(at), low(at), high(at)) / format.lowest_code(), bf16);
  });
  const auto code = [&](const Indices& at) {
    const Expr scale = scale_of_group(scales, at);
    const Expr whole = clamp(round(value(at) / scale), format.lowest_code(), -format.lowest_code() - 1);
    return cast(select(scale == 0, 0.0, whole), i32) + format.stored_offset();
  };
  const NodePtr codes = ir::make_map(shape, [&](const Indices& at) {
    if (format.packing.bits == 8) return cast(code(at), i8);
    const Expr first = at[1] / Packing::run * Quantization::group + at[1] % Packing::run;
    return cast(code(within(at, first)) + 16 * code(within(at, first + Packing::run)), u8);
  });
  return {codes, scales.node()};
}

std::vector<NarrowParameter> chosen_parameters(const ir::Program& program) {
  constexpr std::int64_t shortest_group = 16;
  const std::set<const ir::Variable*> unwritten = program.frozen_variables();
  const bool takes_all = std::ranges::none_of(program.variables, [&](const ir::VariablePtr& v) {
    return v->role == ir::Variable::Role::Parameter && (v->frozen || !unwritten.contains(v.get()));
  });
  std::vector<NarrowParameter> all;
  for (const ir::VariablePtr& variable : program.variables) {
    if (!unwritten.contains(variable.get()) || !may_be_narrow(*variable)) continue;
    const FrozenType of_source = variable->source_type == bf16  ? FrozenType::BF16
                                 : variable->source_type == f16 ? FrozenType::F16
                                                                : FrozenType::F32;
    const std::optional<FrozenType>& chosen = variable->frozen_type;
    const bool is_chosen = chosen && (!has_codes(*chosen) || variable->shape[1].capacity() >= shortest_group);
    NarrowParameter narrow{variable, is_chosen ? *chosen : of_source, !is_chosen};
    if (narrow.type == FrozenType::F32 || !(variable->frozen || (is_chosen && takes_all))) continue;
    narrow.parts = parts_of(narrow);
    all.push_back(std::move(narrow));
  }
  return all;
}

} // namespace

Expr unpacked(const Tensor& bytes, Packing packing, const Indices& at) {
  const Expr byte = cast(bytes(with(at, 1, packing.byte_of(at[1]))), i32);
  return packing.bits == 8 ? byte : byte >> packing.shift_of(at[1]) & ((1 << packing.bits) - 1);
}

bool may_be_narrow(const ir::Variable& variable) {
  constexpr std::int64_t fewest_elements = 4096;
  return variable.role == ir::Variable::Role::Parameter && variable.type == f32 && variable.shape.size() > 1 &&
         element_count(variable.shape) >= fewest_elements && !adapter::is_factor(variable.name);
}

ir::Program with_narrow_parameters(ir::Program program) {
  program.narrow_parameters = chosen_parameters(program);
  if (program.narrow_parameters.empty()) return program;
  std::map<ir::VariablePtr, NodePtr> formulas;
  for (const NarrowParameter& narrow : program.narrow_parameters) {
    formulas[narrow.parameter] = decoded(narrow);
    const auto place = program.variables.erase(std::ranges::find(program.variables, narrow.parameter));
    program.variables.insert(place, narrow.parts.begin(), narrow.parts.end());
    auto& updates = program.entries.front().updates;
    const auto first = std::ranges::find(updates, narrow.parameter, &ir::EntryPoint::Update::variable);
    if (first == updates.end()) continue;
    const std::vector<NodePtr> values = encoded(narrow, Tensor(first->value));
    updates.erase(first);
    for (std::size_t i = 0; i < values.size(); ++i) updates.push_back({narrow.parts[i], values[i]});
  }
  for (ir::EntryPoint& entry : program.entries) {
    entry = ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
      return ir::make_node(ir::with_operands(*old, [&](const NodePtr& operand) {
        return formulas.contains(operand->variable) ? formulas.at(operand->variable) : current(operand);
      }));
    });
  }
  return program;
}

} // namespace halograd::detail
