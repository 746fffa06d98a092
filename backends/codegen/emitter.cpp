#include "backends/codegen/emitter.h"

#include <algorithm>
#include <bit>

#include "backends/codegen/arithmetic.h"
#include "backends/kernel/contraction.h"

namespace halograd::backend {

using ir::Op;

Point Point::seen_by(AxisSet axes) const {
  Point seen = *this;
  for (int axis = 0; axis < std::ssize(offsets); ++axis) {
    if (!has_axis(axes, axis)) seen.offsets[axis] = 0;
  }
  if (!has_axis(axes, vector_axis) || lanes == 1) std::tie(seen.vector_axis, seen.lanes) = std::pair(-1, 1);
  return seen;
}

Emitter::Emitter(const Kernel& kernel, Position position, Names& names, Source source)
    : kernel_(kernel), position_(std::move(position)), names_(names), source_(std::move(source)) {
  for (const Kernel::Value& value : kernel.values) {
    const auto seems_finite = [&](int id) { return seems_finite_[id] || !is_float(kernel.values[id].type); };
    const bool is_approximated =
        (value.op >= Op::Exp && value.op <= Op::Cos && value.op != Op::Sqrt) || value.op == Op::Atan2;
    const bool is_fused = value.reduction >= 0 || is_approximated || fusable_product(value) >= 0;
    takes_pairs_ |= value.op == Op::Pair;
    seems_finite_.push_back(is_fused || (value.op != Op::Read && std::ranges::all_of(value.args, seems_finite)));
  }
}

HExpr Emitter::operand(const Kernel::Value& user, int id, const Point& point) {
  const Kernel::Value& own = kernel_.values[id];
  const bool only_passes_on = user.op == Op::Add || user.op == Op::Neg || user.op == Op::Select ||
                              (user.op == Op::Mul && (!user.no_nan || id != user.args[0])) ||
                              ((user.op == Op::Sub || user.op == Op::Div) && user.args[0] != user.args[1]);
  const bool hides = own.op == Op::Const ? user.op == Op::Mul && own.constant.real == 0 : !only_passes_on;
  return own.type >= f32 && seems_finite_[id] && hides ? spread(bind(opaque(value(id, point))), point.lanes)
                                                       : vector(id, point);
}

HExpr Emitter::bind(const HExpr& e) {
  if (hl::is_const(e) || e.as<hl::Variable>() != nullptr) return e;
  lines_.push_back({names_.fresh("t"), e, {}});
  return hl::Variable::make(e.type(), lines_.back().name);
}

Stmt Emitter::finish() const {
  Stmt result = nothing();
  for (auto line = lines_.rbegin(); line != lines_.rend(); ++line) {
    result = line->value.defined() ? hl::LetStmt::make(line->name, line->value, result)
                                   : sequence({line->statement, result});
  }
  return result;
}

HExpr Emitter::value(int id, const Point& point) {
  const Kernel::Value& wanted = kernel_.values[id];
  const std::pair key(id, point.seen_by(wanted.axes));
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const HExpr supplied = source_ ? source_(id, key.second) : HExpr();
  const HExpr result = bind(supplied.defined() ? supplied : compute(wanted, key.second));
  return known_[key] = result;
}

HExpr Emitter::index(const Kernel::Access& access, const Point& point) {
  const Halide::Type type =
      Halide::Int(narrow_indices && kernel_.buffers[access.buffer].elements < (1 << 29) ? 32 : 64);
  HExpr start = hl::make_zero(type);
  std::int64_t offset = access.offset;
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    if (access.strides[axis] == 0) continue;
    start = start + Halide::cast(type, position_[axis]) * hl::make_const(type, access.strides[axis]);
    offset += access.strides[axis] * point.offsets[axis];
  }
  HExpr scattered;
  for (const auto& term : access.indirect) {
    const HExpr given = value(term.value, point);
    const HExpr at = Halide::cast(type.with_lanes(given.type().lanes()), given);
    const HExpr part = at * hl::make_const(at.type(), term.stride);
    if (at.type().is_scalar())
      start = start + part;
    else
      scattered = scattered.defined() ? scattered + part : part;
  }
  // The constant comes last, where it folds into the instruction's address.
  const HExpr along =
      ramp(start + hl::make_const(type, offset), point.lanes, point.lanes > 1 ? access.strides[point.vector_axis] : 0);
  return scattered.defined() ? along + scattered : along;
}

HExpr Emitter::combined(int reduction, const HExpr& a, const HExpr& b) {
  const Kernel::Reduction& r = kernel_.reductions[reduction];
  const HExpr left = bind(a);
  const HExpr right = bind(b);
  return bind(operation(combiner(r.reducer), kernel_.values[r.value].type, {left, right}));
}

HExpr Emitter::folded(int reduction, const Point& point, const HExpr& running, bool if_finite) {
  const Kernel::Reduction& r = kernel_.reductions[reduction];
  const Kernel::Value& term = kernel_.values[r.value];
  if (!is_float(term.type) || summed_factors(r.reducer, term).empty())
    return combined(reduction, operand({.op = combiner(r.reducer)}, r.value, point), running);
  if (term.op == Op::PairDot)
    return add_dot_of_pairs(vector(term.args[0], point), vector(term.args[1], point), running,
                            term.no_nan && !if_finite);
  const HExpr a = operand(term, term.args[0], point);
  const HExpr b = operand(term, term.args[1], point);
  return term.no_nan && !if_finite ? multiply_add_no_nan(a, b, running) : multiply_add(a, b, running);
}

int Emitter::fusable_product(const Kernel::Value& value) const {
  const auto product_in = [&](const Kernel::Value& sum) {
    if (!is_float(sum.type) || (sum.op != Op::Add && sum.op != Op::Sub)) return -1;
    const auto is_plain = [&](int id) { return kernel_.values[id].op == Op::Mul && !kernel_.values[id].no_nan; };
    return is_plain(sum.args[1]) ? 1 : is_plain(sum.args[0]) ? 0 : -1;
  };
  const int product = product_in(value);
  if (product < 0) return -1;
  // LLVM may reorder fused operations that feed one another, which could lose an epsilon.
  const std::vector<int>& factors = kernel_.values[value.args[product]].args;
  for (const int operand : {factors[0], factors[1], value.args[1 - product]}) {
    if (product_in(kernel_.values[operand]) >= 0) return -1;
  }
  return product;
}

HExpr Emitter::compute(const Kernel::Value& value, const Point& point) {
  if (value.op == Op::Const) return constant(value.type, value.constant);
  if (value.op == Op::Index) {
    const HExpr at = position_[value.axis] + int32(point.offsets[value.axis]);
    return ramp(hl::is_const(position_[value.axis]) ? hl::simplify(at) : at, point.lanes);
  }
  if (value.op == Op::Read) {
    const Kernel::Access& access = kernel_.accesses[value.access];
    const HExpr at = index(access, point);
    const auto* const run = at.as<hl::Ramp>();
    if (!takes_pairs_ || run == nullptr || !hl::is_const(run->stride, 2))
      return load(value.type, buffer_name(access.buffer), at);
    // Every other element is two loads and a shuffle. The second load ends at the last element that is wanted.
    std::vector<int> lanes(point.lanes);
    for (int i = 0; i < point.lanes; ++i) lanes[i] = 2 * i + (2 * i < point.lanes ? 0 : 1);
    const auto from = [&](int start) {
      return load(value.type, buffer_name(access.buffer), ramp(run->base + start, point.lanes));
    };
    return hl::Shuffle::make({from(0), from(point.lanes - 1)}, lanes);
  }
  // Where a tile spans a whole axis, what depends on that alone is known now, and only one branch needs code.
  if (value.op == Op::Select && std::has_single_bit(kernel_.values[value.args[0]].axes)) {
    if (const HExpr condition = this->value(value.args[0], point); hl::is_const(condition))
      return vector(value.args[hl::is_const_zero(condition) ? 2 : 1], point);
  }
  if (const int product = fusable_product(value); product >= 0) {
    const Kernel::Value& factors = kernel_.values[value.args[product]];
    const HExpr a = operand(factors, factors.args[0], point);
    const HExpr b = operand(factors, factors.args[1], point);
    const HExpr c = vector(value.args[1 - product], point);
    if (value.op == Op::Add) return multiply_add(a, b, c);
    return product == 0 ? multiply_add(a, b, operation(Op::Neg, value.type, {c}))
                        : multiply_add(operation(Op::Neg, value.type, {a}), b, c);
  }
  std::vector<HExpr> args;
  args.reserve(value.args.size());
  for (const int arg : value.args) args.push_back(operand(value, arg, point));
  const HExpr result = operation(value.no_nan && value.op == Op::Mul ? Op::MulNoNan : value.op, value.type, args);
  const auto is_known = [](const HExpr& e) { return hl::is_const(e) && !e.type().is_float(); };
  return !is_float(value.type) && point.lanes == 1 && std::ranges::all_of(args, is_known) ? hl::simplify(result)
                                                                                          : result;
}

// Within groups of four lanes, two rounds of interleaving; across groups, exchanges of whole groups. Each of
// these shuffles is one instruction on x86 and on Arm.
void transpose(std::vector<HExpr>& rows, Emitter& emitter) {
  const int n = static_cast<int>(rows.size());
  const auto exchange = [&](int distance, const auto& source_of) {
    for (int i = 0; i < n; ++i) {
      if ((i & distance) != 0) continue;
      const std::vector<HExpr> pair{rows[i], rows[i + distance]};
      for (const int half : {0, 1}) {
        std::vector<int> lanes(n);
        for (int lane = 0; lane < n; ++lane) lanes[lane] = source_of(lane, half);
        rows[i + half * distance] = emitter.bind(hl::Shuffle::make(pair, lanes));
      }
    }
  };
  const int group = std::min(n, 4);
  for (int distance = group / 2; distance >= 1; distance /= 2) {
    exchange(distance, [&](int lane, int half) {
      return lane % 2 * n + lane / group * group + half * group / 2 + lane % group / 2;
    });
  }
  for (int distance = group; distance < n; distance *= 2) {
    exchange(distance, [&](int lane, int half) {
      return (lane & distance) != 0 ? n + lane - distance + half * distance : lane + half * distance;
    });
  }
}

} // namespace halograd::backend
