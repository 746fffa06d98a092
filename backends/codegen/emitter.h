#pragma once

#include <map>

#include "backends/codegen/halide_ir.h"
#include "backends/kernel/kernel.h"

namespace halograd::backend {

/// The current value of each of a kernel's axes, as an i32.
using Position = std::vector<HExpr>;

/// One vector of a register tile: `lanes` elements along `vector_axis`, this far from the position.
struct Point {
  std::vector<std::int64_t> offsets;
  int vector_axis = -1;
  int lanes = 1;

  /// This point with the axes outside `axes` zeroed, so that points where a value is equal compare equal.
  Point seen_by(AxisSet axes) const;
  auto operator<=>(const Point&) const = default;
};

/// Gives out names that are the same in every run, so that equal kernels have equal text. The underscore keeps
/// them apart from Halide's own temporaries, which are a letter and a number.
class Names {
public:
  /// Names with different scopes never clash.
  explicit Names(std::string scope = "") : scope_(std::move(scope)) {}

  std::string fresh(const char* prefix) { return scope_ + prefix + "_" + std::to_string(next_++); }

private:
  std::string scope_;
  int next_ = 0;
};

inline std::string buffer_name(int buffer) { return "buffer_" + std::to_string(buffer); }
/// The variable that holds a counted axis's run-time extent.
inline std::string live_name(int axis) { return "live" + std::to_string(axis); }

/// Straight-line code at one position. Each value is computed once for all the points that share it, which is
/// what makes a register tile pay.
class Emitter {
public:
  /// Supplies the values that do not come from the kernel's own formulas, and is undefined for the others.
  using Source = std::function<HExpr(int value, const Point& point)>;

  Emitter(const Kernel& kernel, Position position, Names& names, Source source = {});

  /// A vector of the point's lanes, or a scalar if the value is the same in all.
  HExpr value(int id, const Point& point);
  HExpr vector(int id, const Point& point) { return spread(value(id, point), point.lanes); }
  HExpr index(const Kernel::Access& access, const Point& point);
  /// Two results of a reduction as one.
  HExpr combined(int reduction, const HExpr& a, const HExpr& b);
  /// A running result with the reduction's value at this point taken in, whatever its guard says. With
  /// `if_finite`, a product need only be right for finite factors.
  HExpr folded(int reduction, const Point& point, const HExpr& running, bool if_finite = false);
  /// Evaluates `e` here, and returns a variable for it.
  HExpr bind(const HExpr& e);
  void add(const Stmt& statement) { lines_.push_back({"", {}, statement}); }
  Stmt finish() const;

  bool narrow_indices = false; ///< 32 bits wherever a buffer is small enough, which a GPU computes faster

private:
  struct Line {
    std::string name;
    HExpr value;
    Stmt statement;
  };

  HExpr compute(const Kernel::Value& value, const Point& point);
  /// An argument of `user`, hidden from the optimiser where its belief in finite values could change the result.
  HExpr operand(const Kernel::Value& user, int id, const Point& point);
  /// Which argument of an addition or subtraction is a product that may fuse with it, or -1.
  int fusable_product(const Kernel::Value& value) const;

  const Kernel& kernel_;
  Position position_;
  Names& names_;
  Source source_;
  bool takes_pairs_ = false;
  std::vector<bool> seems_finite_; ///< of each value: it is made of constants and fused operations alone
  std::vector<Line> lines_;
  std::map<std::pair<int, Point>, HExpr> known_;
};

/// Transposes a square of vectors whose number is a power of two.
void transpose(std::vector<HExpr>& rows, Emitter& emitter);

} // namespace halograd::backend
