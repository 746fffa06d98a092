#pragma once

#include "backends/codegen/loops.h"
#include "backends/cpu/prefetch.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/watch.h"

namespace halograd::backend::cpu {

/// Where the enclosing loops are.
struct Place {
  Position position;
  std::vector<std::int64_t> tile_size; ///< in elements; smaller than a full tile at a ragged edge
  std::vector<Interval> ranges;        ///< of each reduced axis in this chunk, by axis number
  Position tile_in_task;               ///< on each spatial axis, how many of the task's tiles come before
  HExpr split = 0; ///< which part of a split reduction the task has, or which of a scatter's owners it is
  HExpr is_first_chunk = hl::const_true();
  HExpr is_last_chunk = hl::const_true();
};

inline constexpr const char* scratch_name = "scratch";
inline constexpr const char* rows_name = "packed_rows";

/// The code for one register tile. The partial results of reduction r are buffer `kernel.buffers.size() + r`.
class TileCode {
public:
  /// Runs a body for each of the task's tiles of the broadcast factor.
  using EachTile = std::function<Stmt(const Place&, const std::function<Stmt(const Place&)>& body)>;

  TileCode(const Kernel& kernel, const Tiling& tiling, Names& names)
      : kernel_(kernel), tiling_(tiling), scratch_(kernel, tiling), names_(names), loops_(names) {}

  /// Reduces over the place's ranges, then makes the stores or updates the partial results.
  Stmt compute(const Place& place);
  /// Adds the partial results up and makes the stores.
  Stmt finish(const Place& place);
  /// Copies the panel of the tiles at this place to scratch memory.
  Stmt pack(const Place& place);
  /// Copies the task's part of the broadcast factor, for this place's chunk.
  Stmt pack_rows(const Place& place, const EachTile& each_tile);

  Watch watch;

private:
  struct Accumulator {
    std::string name;
    DType type;
    int lanes;
    HExpr start = 0;

    HExpr get() const { return load(type, name, ramp(start, lanes)); }
    Stmt set(const HExpr& value) const { return store(name, ramp(start, lanes), value); }
  };
  /// By reduction, then by point. Along a reduced vector axis: one for each unrolled copy, then a scalar.
  using Accumulators = std::vector<std::vector<std::vector<Accumulator>>>;
  using StepBody = std::function<Stmt(const Position& position, int step)>;
  using Results = std::function<HExpr(Emitter& emitter, int reduction, std::size_t point)>;

  std::vector<Point> points(const Place& place, AxisSet axes) const;
  Stmt reduction_loops(const Place& place, const std::vector<int>& order, const std::vector<int>& steps, int guard,
                       const StepBody& body);
  Stmt with_accumulators(const std::vector<Point>& tile, int copies,
                         const std::function<Stmt(const Accumulators&)>& body);
  Stmt accumulate(const Place& place, const Position& position, int step, const Accumulators& accumulators,
                  bool if_finite);
  Stmt reset(const Accumulators& accumulators) const;
  /// Sums a tile again, treating 0 * NaN as 0, if plain multiply-adds gave NaN or infinity.
  Stmt resum_if_not_finite(const Place& place, const Accumulators& accumulators);
  HExpr folded(Emitter& emitter, int reduction, const Point& point, const HExpr& running, bool if_finite);
  HExpr total(Emitter& emitter, int reduction, const std::vector<Accumulator>& copies) const;
  Stmt fetch_results(const Place& place);
  Stmt make_stores(const Place& place, const Results& results);
  Stmt update_partials(const Place& place, const Results& results);
  /// Adds the earlier chunks' results, and then keeps the sums for the next chunk or makes the stores.
  Stmt end_chunk(const Place& place, const Accumulators& sums);
  /// Whether the point is within the counts, for a kernel that must store nothing beyond them.
  HExpr may_store(const Place& place, const Point& point) const;
  /// For the lookups in the reduction, or for those after it.
  Stmt look_ahead(bool inner, const Position& position, const std::vector<Point>& points);
  Stmt scatter(const Place& place);
  Stmt add_to_row(const Place& place, const Position& position);
  /// Takes those of these steps of the innermost axis whose rows belong to the task.
  Stmt add_to_own_rows(const Place& place, const Position& position, const Interval& steps);
  HExpr partial_index(const Place& place, const HExpr& split, const Point& point) const;
  HExpr panel_index(const Place& place, const Position& position, const Point& point) const;
  HExpr rows_index(const Place& place, const Position& position, const Point& point) const;
  /// Whether each packed row is in one piece. Otherwise each step of the reduction is.
  bool packs_rows_lengthwise() const;
  /// The number of this place's tile among the task's tiles along `axes`, in the order of the loops.
  HExpr tile_number(const Place& place, AxisSet axes) const;
  /// The guard of the kernel's one reduction, if it is the same over a tile and so can be a branch.
  int uniform_guard() const;
  std::vector<int> reduced_axes() const { return iota_vector(kernel_.spatial, kernel_.rank()); }
  DType type_of(int reduction) const { return kernel_.values[kernel_.reductions[reduction].value].type; }
  std::string partials_name(int reduction) const {
    return buffer_name(static_cast<int>(kernel_.buffers.size()) + reduction);
  }

  const Kernel& kernel_;
  const Tiling& tiling_;
  Scratch scratch_;
  Names& names_;
  Loops loops_;
};

} // namespace halograd::backend::cpu
