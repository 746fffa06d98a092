#pragma once

// The tools for building the code that each thread of a block runs.

#include "backends/codegen/loops.h"
#include "backends/gpu/analysis.h"

namespace halograd::backend::gpu {

/// Every kernel's parameters are its buffers, the status record, and the number of its action.
inline constexpr const char* status_name = "status";
inline constexpr const char* number_name = "number";
/// All shared memory is one allocation. The variable is where it starts, in units of 16 bytes.
inline constexpr const char* shared_name = "shared";
inline constexpr const char* shared_start_name = "shared_start";

/// The variables that hold a thread's number, and its block's number among those of the stage.
inline constexpr const char* thread_name = "thread";
inline constexpr const char* block_name = "block";
/// The variable that holds where a block's part starts on an axis that a fusion group cuts.
inline std::string origin_name(int axis) { return "origin" + std::to_string(axis); }

/// The work of one launch.
struct Stage {
  Stmt body; ///< of each thread
  std::int64_t blocks;
  int threads;
  std::int64_t shared_bytes;
  std::vector<Kernel::Buffer> buffers;
  bool writes_status = false;
  int registers = 0; ///< an estimate, for each thread
  int resident = 1;
  bool passes_data = false; ///< its threads read in global memory what others have written
};

/// These move several elements at once. `at` is a multiple of their number.
std::vector<HExpr> get_vector(const Array& array, Emitter& code, const HExpr& at, int lanes = vector_lanes);
Stmt set_vector(const Array& array, const HExpr& at, const std::vector<HExpr>& values);

/// Division of non-negative values, which needs no correction for signs.
HExpr quotient(const HExpr& x, std::int64_t divisor);
HExpr remainder(const HExpr& x, std::int64_t divisor);
/// `a && b`, leaving out an operand that is known to be true.
HExpr both(const HExpr& a, const HExpr& b);
/// Runs `body` if the condition holds.
Stmt when(const HExpr& condition, const Stmt& body);
/// Waits for the block's other threads, and for their stores to shared memory. All of them must reach it.
Stmt barrier();
/// The same, and for their stores to global memory.
Stmt full_barrier();

class Block {
public:
  Block(const Kernel& kernel, std::int64_t blocks, int threads);

  const Kernel& kernel() const { return kernel_; }
  Loops& loops() { return loops_; }
  HExpr thread() const;
  HExpr number() const;
  /// False if the block's part lies beyond the run-time extents.
  HExpr has_live_part() const;
  /// False once a check has failed. From then on nothing may be stored.
  static HExpr running();

  /// An emitter of straight-line code that evaluates the kernel's values at `position`.
  Emitter code(Position position = {}, Emitter::Source source = {});
  Array shared(DType type, std::int64_t elements);
  /// A thread's private array. It stays in registers only if all its indices are constants.
  Array registers(DType type, int elements);

  /// `x`, cast to an integer type wide enough to number the points of the fused axes.
  static HExpr counter(const FusedAxes& fused, const HExpr& x);
  /// Sets the position along the fused axes to their point number `point`, a multiple of `lanes` below `bound`. Returns
  /// whether that point is within the run-time extents. If not, the position is still within the axes' capacity.
  HExpr locate(Emitter& code, const FusedAxes& fused, const HExpr& point, std::int64_t bound, int lanes,
               Position& position) const;
  /// The number from which all points lie beyond the run-time extents.
  HExpr live_end(const FusedAxes& fused) const;

  Stage finish(Stmt body) const;

private:
  const Kernel& kernel_;
  std::int64_t blocks_;
  int threads_;
  Names names_;
  Loops loops_{names_};
  std::int64_t shared_bytes_ = 0;
  std::vector<std::pair<Array, int>> registers_;
};

/// The kernel's values at `lanes` neighbouring points along `axis`. Memory is read and written in vectors where
/// that is possible, and everything else is done point by point.
class Evaluator {
public:
  using Results = std::function<HExpr(int reduction, int lane)>;

  Evaluator(Block& block, const Position& position, int axis = -1, int lanes = 1, Results results = {});
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  Point point(int lane) const;
  HExpr value(int id, int lane = 0) { return code.value(id, point(lane)); }
  /// Makes the kernel's stores, `shift` elements further on.
  void make_stores(const HExpr& shift);

  Emitter code;

private:
  HExpr supply(int id, const Point& at);
  bool is_vector(const Kernel::Access& access) const;
  Array array_of(const Kernel::Access& access) const;

  const Kernel& kernel_;
  int axis_;
  int lanes_;
  Results results_;
  std::map<int, std::vector<HExpr>> vectors_;
};

} // namespace halograd::backend::gpu
