// A matrix product on tensor cores. Chunks of both factors pass through a ring in shared memory, as f32. Each warp
// multiplies its own tile of the block's, and rounds its operands as it loads them. The results then pass through
// shared memory too, so that the epilogue is one short loop with coalesced stores.
//
// In `mma.sync`, lane 4 g + t holds rows g and g + 8 and column g of the factors, and results (g, 2 t) to (g + 8, 2 t +
// 1). Of every 8 points of the reduction it is given points 2 t and 2 t + 1. That is the order of bf16; for tf32 it
// permutes the points alike in both factors.

#include "backends/codegen/arithmetic.h"
#include "backends/gpu/instructions.h"
#include "backends/gpu/product_tile.h"

namespace halograd::backend::gpu {
namespace {

class WarpTileBuilder {
public:
  WarpTileBuilder(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping)
      : analysis_(analysis), kernel_(analysis.kernel), m_(mapping), tile_(analysis, product, mapping),
        block_(tile_.block), sums_(block_.registers(f32, m_.row_tile * m_.tile)),
        repaired_(block_.registers(f32, vector_lanes)),
        chunk_elements_(tile_.sides[0].staging.elements + tile_.sides[1].staging.elements),
        shared_(block_.shared(f32, std::max((m_.overlap + 1) * chunk_elements_, m_.width(0) * result_pitch(m_)))) {}

  Stage build() {
    Emitter code = block_.code();
    tile_.start(code);
    const HExpr warp = quotient(block_.thread(), warp_threads);
    const int warps_in_row = m_.threads / warp_columns;
    lane_row_ = code.bind(remainder(quotient(block_.thread(), warp_columns), warp_rows));
    lane_pair_ = code.bind(remainder(block_.thread(), warp_columns) * 2);
    corner_ = {code.bind(quotient(warp, warps_in_row) * (warp_rows * m_.row_tile)),
               code.bind(remainder(warp, warps_in_row) * (warp_columns * m_.tile))};
    for (int i = 0; i < m_.row_tile * m_.tile; ++i) code.add(sums_.set(i, 0.0F));
    chunks_ = tile_.chunks(code, true);
    code.add(sequence({reduce(), wait_for_copies(0), barrier(), publish_sums(), barrier(), make_stores()}));
    return block_.finish(code.finish());
  }

private:
  using Side = ProductTile::Side;

  /// Where a factor's part of the block's chunk number `turn` lies.
  Array in_ring(const Side& side, const HExpr& turn) const {
    const int before = &side == tile_.sides.data() ? 0 : tile_.sides[0].staging.elements;
    return {shared_.name, f32, shared_.place(remainder(turn, m_.overlap + 1) * chunk_elements_ + before)};
  }

  /// A factor that needs no formula goes straight to shared memory, and the other kind to registers.
  Stmt start_loading(const HExpr& turn) {
    std::vector<Stmt> loads;
    for (Side& side : tile_.sides) {
      const auto copy = [&](int load, Evaluator& evaluator, const HExpr& live) {
        const Kernel::Access& access = kernel_.accesses[kernel_.values[side.factor.value].access];
        evaluator.code.add(start_copy(in_ring(side, turn),
                                      side.place_of(side.loads[load].step, side.loads[load].across),
                                      buffer_name(access.buffer), evaluator.code.index(access, evaluator.point(0)),
                                      side.staging.lanes, tile_.counts(evaluator, live, 0), tile_.has_loads(side)));
      };
      loads.push_back(side.factor.is_copied ? tile_.for_each_load(side, chunks_.begin + turn, copy)
                                            : tile_.fetch(side, chunks_.begin + turn));
    }
    return sequence(loads);
  }

  Stmt finish_loading(const HExpr& turn) const {
    std::vector<Stmt> stores;
    for (const Side& side : tile_.sides) {
      if (!side.factor.is_copied) stores.push_back(tile_.stash(side, in_ring(side, turn)));
    }
    return sequence(stores);
  }

  /// The place that a turn loads into was last read in the turn before, so one barrier serves both.
  Stmt reduce() {
    const HExpr count = hl::simplify(chunks_.end - chunks_.begin);
    const auto loading = [&](const HExpr& turn, const Stmt& meanwhile) {
      const Stmt start = Loops::when(turn < count, [&] { return start_loading(turn); });
      return sequence(
          {start, commit_copies(), meanwhile, Loops::when(turn < count, [&] { return finish_loading(turn); })});
    };
    const Stmt first =
        block_.loops().over({0, m_.overlap}, [&](const HExpr& turn) { return loading(turn, nothing()); });
    return sequence(
        {first, block_.loops().over({0, count}, [&](const HExpr& turn) {
           return sequence({wait_for_copies(m_.overlap - 1), barrier(), loading(turn + m_.overlap, multiply(turn))});
         })});
  }

  /// A thread's two words of one row or column, for the instruction that starts at `step`.
  std::vector<HExpr> operand(Emitter& code, int number, const HExpr& turn, int step, int offset) const {
    const Side& side = tile_.sides.at(number);
    const Array shared = in_ring(side, turn);
    std::vector<HExpr> words;
    for (; words.size() < 2; step += 8) {
      const HExpr place = side.place_of(lane_pair_ + step, corner_.at(number) + lane_row_ + offset);
      const std::vector<HExpr> pair = side.staging.is_by_row
                                          ? get_vector(shared, code, place, 2)
                                          : std::vector{shared[place], shared[place + side.staging.pitch]};
      std::ranges::copy(rounded_pair(code, kernel_.precision, pair[0], pair[1]), std::back_inserter(words));
    }
    return words;
  }

  Stmt multiply(const HExpr& turn) {
    std::vector<Stmt> steps;
    for (int step = 0; step < m_.chunk; step += kernel_.precision == Precision::BF16 ? 16 : 8) {
      Emitter code = block_.code();
      std::vector<std::vector<HExpr>> columns;
      for (int column = 0; column < m_.tile; column += 2)
        columns.push_back(operand(code, 1, turn, step, column * warp_columns));
      for (int row = 0; row < m_.row_tile; row += 2) {
        const std::vector<HExpr> upper = operand(code, 0, turn, step, row * warp_rows);
        const std::vector<HExpr> lower = operand(code, 0, turn, step, (row + 1) * warp_rows);
        for (int column = 0; column < m_.tile; column += 2) {
          const auto at = [&](int i) { return (row + i / 2) * m_.tile + column + i % 2; };
          const std::array<HExpr, 4> sums =
              multiply_tiles(code, kernel_.precision, {upper[0], lower[0], upper[1], lower[1]},
                             {columns[column / 2][0], columns[column / 2][1]},
                             {sums_[at(0)], sums_[at(1)], sums_[at(2)], sums_[at(3)]});
          for (int i = 0; i < 4; ++i) code.add(sums_.set(at(i), sums.at(i)));
        }
      }
      steps.push_back(code.finish());
    }
    return sequence(steps);
  }

  Stmt publish_sums() const {
    std::vector<Stmt> stores;
    for (int row = 0; row < m_.row_tile; ++row) {
      for (int column = 0; column < m_.tile; column += 2) {
        const HExpr place = (corner_[0] + lane_row_ + row * warp_rows) * result_pitch(m_) + corner_[1] + lane_pair_ +
                            column * warp_columns;
        stores.push_back(
            set_vector(shared_, place, {sums_[row * m_.tile + column], sums_[row * m_.tile + column + 1]}));
      }
    }
    return sequence(stores);
  }

  /// Tensor cores make NaN of a zero times NaN, which some products must not. Their sums are then taken again.
  Stmt repair(const Position& position, int axis, int lanes) {
    const FusedAxes& reduced = analysis_.reduced;
    std::vector<Stmt> zeros(lanes);
    for (int lane = 0; lane < lanes; ++lane) zeros[lane] = repaired_.set(lane, 0.0F);
    return sequence({sequence(zeros), block_.loops().over(chunks_, [&](const HExpr& chunk) {
                       return block_.loops().over({0, m_.chunk}, [&](const HExpr& step) {
                         Emitter code = block_.code();
                         Position at = position;
                         const HExpr live =
                             block_.locate(code, reduced, Block::counter(reduced, chunk) * m_.chunk + step,
                                           ir::ceil_div(reduced.points, m_.chunk) * m_.chunk, 1, at);
                         Evaluator evaluator(block_, at, axis, lanes);
                         for (int lane = 0; lane < lanes; ++lane) {
                           const HExpr next =
                               evaluator.code.folded(0, evaluator.point(lane), evaluator.code.bind(repaired_[lane]));
                           evaluator.code.add(when(tile_.counts(evaluator, live, lane), repaired_.set(lane, next)));
                         }
                         code.add(evaluator.code.finish());
                         return code.finish();
                       });
                     })});
  }

  Stmt make_stores() {
    const FusedAxes& columns = tile_.sides[1].factor.own;
    const int lanes = columns.has_vectors ? vector_lanes : 1;
    const int line = m_.width(1) / lanes;
    return block_.loops().over({0, m_.row_tile * m_.tile / lanes}, [&](const HExpr& turn) {
      Emitter code = block_.code();
      const HExpr item = code.bind(turn * m_.block_threads() + block_.thread());
      const HExpr row = code.bind(quotient(item, line));
      const HExpr column = code.bind(remainder(item, line) * lanes);
      Position at = tile_.batch;
      HExpr live = both(tile_.batch_live, tile_.locate(code, tile_.sides[0], row, 1, at));
      live = both(both(live, tile_.locate(code, tile_.sides[1], column, lanes, at)), Block::running());
      std::vector<HExpr> sums = get_vector(shared_, code, row * result_pitch(m_) + column, lanes);
      if (kernel_.values[kernel_.reductions[0].value].no_nan) {
        HExpr is_finite = hl::const_true();
        for (int lane = 0; lane < lanes; ++lane) {
          is_finite = both(is_finite, operation(ir::Op::IsFinite, boolean, {sums[lane]}));
          code.add(repaired_.set(lane, std::exchange(sums[lane], repaired_[lane])));
        }
        code.add(when(live && !is_finite, repair(at, columns.innermost(), lanes)));
      }
      Evaluator evaluator(block_, at, columns.innermost(), lanes, [&](int, int lane) { return sums[lane]; });
      evaluator.make_stores(tile_.shift());
      code.add(when(live, evaluator.code.finish()));
      return code.finish();
    });
  }

  const KernelAnalysis& analysis_;
  const Kernel& kernel_;
  const Mapping& m_;
  ProductTile tile_;
  Block& block_;
  Array sums_;
  Array repaired_;
  int chunk_elements_;
  Array shared_;
  Interval chunks_;
  std::array<HExpr, 2> corner_; ///< of the warp's tile in the block's
  HExpr lane_row_;              ///< g
  HExpr lane_pair_;             ///< 2 t
};

} // namespace

Stage warp_tile_stage(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping) {
  return WarpTileBuilder(analysis, product, mapping).build();
}

} // namespace halograd::backend::gpu
