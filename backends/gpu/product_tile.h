#pragma once

#include "backends/gpu/forms.h"

namespace halograd::backend::gpu {

/// What both forms of a staged product share: which tile of the result a block has, and which of each chunk's loads
/// fall to each of its threads.
class ProductTile {
public:
  /// One load of each chunk: where it lies in the block's part of the factor, and among the kernel's axes.
  struct Load {
    HExpr step;
    HExpr across;
    Position position;
  };
  /// The state for one factor: the rows or the columns.
  struct Side {
    const Product::Factor& factor;
    Staging staging;
    std::int64_t blocks;
    Array fetched;
    Array counts;          ///< whether each fetched element takes part
    bool all_count = true; ///< every point of every chunk does
    HExpr first;
    std::vector<Load> loads;

    HExpr place_of(const HExpr& step, const HExpr& across) const {
      return staging.is_by_row ? across * staging.pitch + step : step * staging.pitch + across;
    }
  };

  ProductTile(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping);

  /// Works out the tile and the loads. It must come before all else.
  void start(Emitter& code);
  /// Sets the position of a row or a column of the tile, and returns whether it is live.
  HExpr locate(Emitter& code, const Side& side, const HExpr& across, int lanes, Position& position) const;
  /// The block's chunks. If it `skips_dead` points it may have none, since returning early would put barriers under a
  /// condition.
  Interval chunks(Emitter& code, bool skips_dead) const;

  /// Calls `use` for each of the thread's loads of a chunk, with the values there and whether they are live.
  Stmt for_each_load(const Side& side, const HExpr& chunk,
                     const std::function<void(int load, Evaluator&, const HExpr& live)>& use);
  /// Whether a point of the reduction takes part.
  HExpr counts(Evaluator& evaluator, const HExpr& live, int lane) const;
  /// Loads a chunk from global memory into registers.
  Stmt fetch(Side& side, const HExpr& chunk);
  /// From registers to shared memory. Points that take no part become zeros only here, so that `fetch` need not wait
  /// for its loads.
  Stmt stash(const Side& side, const Array& shared) const;
  /// A chunk may have fewer loads than the block has threads.
  HExpr has_loads(const Side& side) const {
    return side.staging.items < m_.block_threads() ? block.thread() < side.staging.items : hl::const_true();
  }
  /// What `Evaluator::make_stores` needs.
  HExpr shift() const { return m_.split > 1 ? split_ * int32(analysis_.outputs.points) : 0; }

  Block block;
  std::array<Side, 2> sides;
  Position batch;
  HExpr batch_live;

private:
  void place_loads(Emitter& code, Side& side) const;

  const KernelAnalysis& analysis_;
  const Product& product_;
  const Mapping& m_;
  HExpr split_;
};

} // namespace halograd::backend::gpu
