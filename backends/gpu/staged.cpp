// A matrix product in tiles: a block copies a chunk of both factors to shared memory, and each of its threads
// multiplies a few rows by a few columns in registers.

#include "backends/codegen/arithmetic.h"
#include "backends/gpu/product_tile.h"

namespace halograd::backend::gpu {
namespace {

class StagedBuilder {
public:
  StagedBuilder(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping)
      : kernel_(analysis.kernel), m_(mapping), tile_(analysis, product, mapping), block_(tile_.block),
        sums_(block_.registers(f32, m_.row_tile * m_.tile)), shares_{share(0), share(1)} {}

  Stage build(bool skips_dead) {
    Emitter code = block_.code();
    tile_.start(code);
    shares_[0].thread = code.bind(quotient(block_.thread(), m_.threads));
    shares_[1].thread = code.bind(remainder(block_.thread(), m_.threads));
    for (int i = 0; i < m_.row_tile * m_.tile; ++i) code.add(sums_.set(i, 0.0F));
    code.add(reduce(skips_dead));
    make_stores(code);
    return block_.finish(code.finish());
  }

private:
  /// A thread's share of the rows or of the columns.
  struct Share {
    ProductTile::Side& side;
    int tile;
    int run; ///< how many of its elements are adjacent
    Array shared;
    HExpr thread;

    /// The threads' runs of elements are interleaved, so that a warp reads consecutive addresses.
    HExpr place_of(int element) const {
      return thread * run + (element / run * (side.staging.width / tile) * run + element % run);
    }
  };

  Share share(int number) {
    ProductTile::Side& side = tile_.sides.at(number);
    const int tile = number == 0 ? m_.row_tile : m_.tile;
    return {side, tile, tile >= vector_lanes ? vector_lanes : 1, block_.shared(f32, side.staging.elements)};
  }

  Stmt fetch(const HExpr& chunk) {
    return sequence({tile_.fetch(tile_.sides[0], chunk), tile_.fetch(tile_.sides[1], chunk)});
  }

  Stmt stash(const Share& s) const { return tile_.stash(s.side, s.shared); }

  Stmt multiply(const HExpr& step) {
    Emitter code = block_.code();
    std::array<std::vector<HExpr>, 2> values;
    for (const int number : {0, 1}) {
      const Share& s = shares_.at(number);
      for (int element = 0; element < s.tile; element += s.run) {
        const HExpr place = s.side.place_of(step, s.place_of(element));
        std::ranges::copy(s.run > 1 ? get_vector(s.shared, code, place) : std::vector{code.bind(s.shared[place])},
                          std::back_inserter(values.at(number)));
      }
    }
    const Kernel::Value& product = kernel_.values[kernel_.reductions[0].value];
    const bool rows_are_first = tile_.sides[0].factor.value == product.args[0];
    std::vector<Stmt> products;
    for (const HExpr& row : values[0]) {
      for (const HExpr& column : values[1]) {
        const HExpr at = int32(std::ssize(products));
        const auto [first, second] = rows_are_first ? std::pair(row, column) : std::pair(column, row);
        products.push_back(sums_.set(at, product.no_nan ? multiply_add_no_nan(first, second, sums_[at])
                                                        : multiply_add(row, column, sums_[at])));
      }
    }
    code.add(sequence(products));
    return code.finish();
  }

  Stmt reduce(bool skips_dead) {
    Emitter code = block_.code();
    const Interval chunks = tile_.chunks(code, skips_dead);
    const HExpr first = chunks.begin;
    const HExpr count = hl::simplify(chunks.end - chunks.begin);
    const auto fetch_if_any = [&](const HExpr& turn) {
      return Loops::when(turn < count, [&] { return fetch(first + turn); });
    };
    if (m_.overlap != 0) code.add(fetch_if_any(0));
    code.add(block_.loops().over({0, count}, [&](const HExpr& turn) {
      const Stmt early = m_.overlap != 0 ? nothing() : fetch(first + turn);
      const Stmt late = m_.overlap != 0 ? fetch_if_any(turn + 1) : nothing();
      const Stmt products = block_.loops().over({0, m_.chunk / m_.unroll}, [&](const HExpr& outer) {
        std::vector<Stmt> steps(m_.unroll);
        for (int i = 0; i < m_.unroll; ++i) steps[i] = multiply(hl::simplify(outer * m_.unroll + i));
        return sequence(steps);
      });
      return sequence({early, stash(shares_[0]), stash(shares_[1]), barrier(), late, products, barrier()});
    }));
    return code.finish();
  }

  void make_stores(Emitter& code) {
    const Share& columns = shares_[1];
    const int lanes = columns.side.factor.own.has_vectors ? columns.run : 1;
    for (int column = 0; column < m_.tile; column += lanes) {
      Position at = tile_.batch;
      const HExpr column_live =
          both(tile_.batch_live, tile_.locate(code, columns.side, columns.place_of(column), lanes, at));
      for (int row = 0; row < m_.row_tile; ++row) {
        Emitter own = block_.code();
        const HExpr live = both(column_live, tile_.locate(own, tile_.sides[0], shares_[0].place_of(row), 1, at));
        Evaluator evaluator(block_, at, columns.side.factor.own.innermost(), lanes,
                            [&](int, int lane) { return sums_[row * m_.tile + column + lane]; });
        evaluator.make_stores(tile_.shift());
        own.add(when(both(live, Block::running()), evaluator.code.finish()));
        code.add(own.finish());
      }
    }
  }

  const Kernel& kernel_;
  const Mapping& m_;
  ProductTile tile_;
  Block& block_;
  Array sums_;
  std::array<Share, 2> shares_;
};

} // namespace

Stage staged_stage(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping, bool skips_dead) {
  return StagedBuilder(analysis, product, mapping).build(skips_dead);
}

} // namespace halograd::backend::gpu
