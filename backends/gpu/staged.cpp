// A matrix product in tiles: a block copies a chunk of both factors to shared memory, and each of its threads
// multiplies a few rows by a few columns in registers.

#include "backends/codegen/arithmetic.h"
#include "backends/gpu/forms.h"

namespace halograd::backend::gpu {
namespace {

class StagedBuilder {
public:
  StagedBuilder(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping)
      : analysis_(analysis), kernel_(analysis.kernel), product_(product), m_(mapping),
        block_(kernel_, static_cast<std::int64_t>(block_count(analysis, mapping)), mapping.block_threads()),
        sums_(block_.registers(f32, m_.row_tile * m_.tile)), sides_{side(0), side(1)}, batch_(kernel_.rank()) {}

  Stage build() {
    Emitter code = block_.code();
    HExpr rest = block_.number();
    const auto next_digit = [&](std::int64_t count) {
      HExpr digit = code.bind(remainder(rest, count));
      rest = code.bind(quotient(rest, count));
      return digit;
    };
    for (Side* s : {&sides_[1], &sides_[0]})
      s->first = code.bind(Block::counter(s->factor.own, next_digit(s->blocks)) * s->staging.width);
    batch_live_ =
        block_.locate(code, product_.batch, next_digit(product_.batch.points), product_.batch.points, 1, batch_);
    split_ = m_.split > 1 ? rest : 0;
    sides_[0].thread = code.bind(quotient(block_.thread(), m_.threads));
    sides_[1].thread = code.bind(remainder(block_.thread(), m_.threads));
    for (Side& s : sides_) place_loads(code, s);
    for (int i = 0; i < m_.row_tile * m_.tile; ++i) code.add(sums_.set(i, 0.0F));
    code.add(reduce());
    make_stores(code);
    return block_.finish(code.finish());
  }

private:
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
    int threads;
    int tile;
    int run; ///< how many of a thread's elements are adjacent
    std::int64_t blocks;
    Array shared;
    Array fetched;
    Array counts; ///< whether each fetched element takes part
    HExpr first;
    HExpr thread;
    std::vector<Load> loads;

    /// The threads' runs of elements are interleaved, so that a warp reads consecutive addresses.
    HExpr place_of(int element) const { return thread * run + (element / run * threads * run + element % run); }
  };

  Side side(int number) {
    const Staging s(product_, m_, number);
    const Product::Factor& factor = product_.factors.at(number);
    const int tile = number == 0 ? m_.row_tile : m_.tile;
    return {factor,
            s,
            s.width / tile,
            tile,
            tile >= vector_lanes ? vector_lanes : 1,
            ir::ceil_div(factor.own.points, s.width),
            block_.shared(f32, m_.chunk * s.pitch),
            block_.registers(f32, s.loads * s.lanes),
            block_.registers(boolean, s.loads * s.lanes)};
  }

  HExpr locate(Emitter& code, const Side& s, const HExpr& across, int lanes, Position& position) const {
    return block_.locate(code, s.factor.own, s.first + across, s.blocks * s.staging.width, lanes, position);
  }

  /// Neighbouring threads load in the direction in which the factor's elements are closest.
  void place_loads(Emitter& code, Side& s) const {
    const Staging& staging = s.staging;
    const int threads = m_.block_threads();
    const int line = (staging.along_reduction ? m_.chunk : staging.width) / staging.lanes;
    const HExpr thread = staging.items < threads ? remainder(block_.thread(), staging.items) : block_.thread();
    for (int i = 0; i < staging.loads; ++i) {
      const HExpr fast = (line < threads ? remainder(thread, line) : thread + i * threads % line) * staging.lanes;
      const HExpr slow = (line < threads ? quotient(thread, line) : 0) + i * threads / line;
      Load& load = s.loads.emplace_back(Load{code.bind(staging.along_reduction ? fast : slow),
                                             code.bind(staging.along_reduction ? slow : fast), batch_});
      // A row that is not live is computed like any other, and never stored.
      locate(code, s, load.across, staging.along_reduction ? 1 : staging.lanes, load.position);
    }
  }

  /// Loads the next chunk from global memory into registers.
  Stmt fetch(const HExpr& trip) {
    const FusedAxes& reduced = analysis_.reduced;
    const int guard = kernel_.reductions[0].guard;
    Emitter code = block_.code();
    for (const Side& s : sides_) {
      const Staging& staging = s.staging;
      for (int i = 0; i < staging.loads; ++i) {
        Position at = s.loads[i].position;
        const HExpr live = block_.locate(code, reduced, Block::counter(reduced, trip) * m_.chunk + s.loads[i].step,
                                         ir::ceil_div(reduced.points, m_.chunk) * m_.chunk,
                                         staging.along_reduction ? staging.lanes : 1, at);
        Evaluator evaluator(block_, at, (staging.along_reduction ? reduced : s.factor.own).innermost(), staging.lanes);
        for (int lane = 0; lane < staging.lanes; ++lane) {
          evaluator.code.add(s.fetched.set(i * staging.lanes + lane, evaluator.value(s.factor.value, lane)));
          const HExpr counts = guard >= 0 ? both(live, evaluator.value(guard, lane)) : live;
          all_count_ = hl::is_const_one(counts);
          if (!all_count_) evaluator.code.add(s.counts.set(i * staging.lanes + lane, counts));
        }
        code.add(evaluator.code.finish());
      }
    }
    return code.finish();
  }

  /// From registers to shared memory. Points that take no part become zeros only here, so that `fetch` need not
  /// wait for its loads.
  Stmt stash(const Side& s) const {
    const Staging& staging = s.staging;
    std::vector<Stmt> stores;
    for (int i = 0; i < staging.loads; ++i) {
      std::vector<HExpr> values;
      for (int at = i * staging.lanes; at < (i + 1) * staging.lanes; ++at)
        values.push_back(all_count_ ? s.fetched[at]
                                    : operation(ir::Op::Select, f32, {s.counts[at], s.fetched[at], 0.0F}));
      const HExpr place = s.loads[i].step * staging.pitch + s.loads[i].across;
      const bool as_vector = staging.lanes > 1 && !staging.along_reduction;
      if (as_vector) stores.push_back(set_vector(s.shared, place, values));
      for (int lane = 0; lane < staging.lanes && !as_vector; ++lane)
        stores.push_back(s.shared.set(place + lane * staging.pitch, values[lane]));
    }
    return when(staging.items < m_.block_threads() ? block_.thread() < staging.items : hl::const_true(),
                sequence(stores));
  }

  Stmt multiply(const HExpr& step) {
    Emitter code = block_.code();
    std::array<std::vector<HExpr>, 2> values;
    for (const int number : {0, 1}) {
      const Side& s = sides_.at(number);
      for (int element = 0; element < s.tile; element += s.run) {
        const HExpr place = step * s.staging.pitch + s.place_of(element);
        std::ranges::copy(s.run > 1 ? get_vector(s.shared, code, place) : std::vector{code.bind(s.shared[place])},
                          std::back_inserter(values.at(number)));
      }
    }
    const Kernel::Value& product = kernel_.values[kernel_.reductions[0].value];
    const bool rows_are_first = sides_[0].factor.value == product.args[0];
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

  Stmt reduce() {
    Emitter code = block_.code();
    Interval own = own_trips(block_, analysis_, m_, split_);
    // A block with no live points loops zero times. Returning early would put the barriers under a condition.
    HExpr has_work = batch_live_;
    for (const Side& s : sides_) {
      if (const HExpr end = block_.live_end(s.factor.own); !hl::is_const(end)) has_work = both(has_work, s.first < end);
    }
    const HExpr first = code.bind(hl::simplify(own.begin));
    const HExpr count = code.bind(hl::simplify(Halide::select(has_work, own.end - own.begin, 0)));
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
      return sequence({early, stash(sides_[0]), stash(sides_[1]), barrier(), late, products, barrier()});
    }));
    return code.finish();
  }

  void make_stores(Emitter& code) {
    const Side& columns = sides_[1];
    const int lanes = columns.factor.own.has_vectors ? columns.run : 1;
    for (int column = 0; column < m_.tile; column += lanes) {
      Position at = batch_;
      const HExpr column_live = both(batch_live_, locate(code, columns, columns.place_of(column), lanes, at));
      for (int row = 0; row < m_.row_tile; ++row) {
        Emitter own = block_.code();
        const HExpr live = both(column_live, locate(own, sides_[0], sides_[0].place_of(row), 1, at));
        Evaluator evaluator(block_, at, columns.factor.own.innermost(), lanes,
                            [&](int, int lane) { return sums_[row * m_.tile + column + lane]; });
        evaluator.make_stores(m_.split > 1 ? split_ * int32(analysis_.outputs.points) : 0);
        own.add(when(both(live, Block::running()), evaluator.code.finish()));
        code.add(own.finish());
      }
    }
  }

  const KernelAnalysis& analysis_;
  const Kernel& kernel_;
  const Product& product_;
  const Mapping& m_;
  Block block_;
  Array sums_;
  std::array<Side, 2> sides_;
  Position batch_;
  HExpr batch_live_;
  HExpr split_;
  bool all_count_ = true; ///< every point of every chunk takes part
};

} // namespace

Stage staged_stage(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping) {
  return StagedBuilder(analysis, product, mapping).build();
}

} // namespace halograd::backend::gpu
