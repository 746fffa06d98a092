#pragma once

#include "backends/codegen/emitter.h"

namespace halograd::backend {

/// From `begin` up to `end`, both i32.
struct Interval {
  HExpr begin;
  HExpr end;
};

/// Builds loops, and leaves out those that constant bounds show to run once or never.
class Loops {
public:
  explicit Loops(Names& names) : names_(names) {}

  Stmt over(const Interval& interval, const std::function<Stmt(const HExpr&)>& body) {
    const HExpr begin = hl::simplify(interval.begin);
    const HExpr extent = hl::simplify(interval.end - interval.begin);
    if (const auto known = hl::as_const_int(extent); known && *known <= 1)
      return *known == 1 ? with(begin, body) : nothing();
    const std::string name = names_.fresh("i");
    return hl::For::make(name, begin, extent, hl::ForType::Serial, Halide::Partition::Never, Halide::DeviceAPI::None,
                         body(int32_variable(name)));
  }

  /// Covers an interval with as many of the first step as fit, then of the second, and so on down to 1.
  Stmt in_steps(Interval interval, const std::vector<int>& steps,
                const std::function<Stmt(const HExpr&, int step)>& body) {
    std::vector<Stmt> parts;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const int step = steps[i];
      if (i > 0 && step == steps[i - 1]) continue;
      const HExpr count = hl::simplify(Halide::max(interval.end - interval.begin, 0) / step);
      parts.push_back(over({0, count}, [&](const HExpr& n) {
        return with(interval.begin + n * step, [&](const HExpr& at) { return body(at, step); });
      }));
      interval.begin = hl::simplify(interval.begin + count * step);
    }
    return sequence(parts);
  }

  /// Gives a value a name for the duration of `body`.
  Stmt with(const HExpr& value, const std::function<Stmt(const HExpr&)>& body) {
    const HExpr simple = hl::simplify(value);
    if (hl::is_const(simple) || simple.as<hl::Variable>() != nullptr) return body(simple);
    const std::string name = names_.fresh("p");
    return hl::LetStmt::make(name, simple, body(hl::Variable::make(simple.type(), name)));
  }

  static Stmt when(const HExpr& condition, const std::function<Stmt()>& body) {
    const HExpr simple = hl::simplify(condition);
    if (hl::is_const_zero(simple)) return nothing();
    return hl::is_const_one(simple) ? body() : hl::IfThenElse::make(simple, body());
  }

private:
  Names& names_;
};

} // namespace halograd::backend
