#include "backends/gpu/product_tile.h"

#include "backends/codegen/arithmetic.h"

namespace halograd::backend::gpu {
namespace {

ProductTile::Side side_of(Block& block, const Product& product, const Mapping& mapping, int number) {
  const Staging s(product, mapping, number);
  const Product::Factor& factor = product.factors.at(number);
  return {factor, s, ir::ceil_div(factor.own.points, s.width), block.registers(f32, s.loads * s.lanes),
          block.registers(boolean, s.loads * s.lanes)};
}

} // namespace

ProductTile::ProductTile(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping)
    : block(analysis.kernel, static_cast<std::int64_t>(block_count(analysis, mapping)), mapping.block_threads()),
      sides{side_of(block, product, mapping, 0), side_of(block, product, mapping, 1)}, batch(analysis.kernel.rank()),
      analysis_(analysis), product_(product), m_(mapping) {}

void ProductTile::start(Emitter& code) {
  HExpr rest = block.number();
  const auto next_digit = [&](std::int64_t count) {
    HExpr digit = code.bind(remainder(rest, count));
    rest = code.bind(quotient(rest, count));
    return digit;
  };
  for (Side* s : {&sides[1], &sides[0]})
    s->first = code.bind(Block::counter(s->factor.own, next_digit(s->blocks)) * s->staging.width);
  batch_live = block.locate(code, product_.batch, next_digit(product_.batch.points), product_.batch.points, 1, batch);
  split_ = m_.split > 1 ? rest : 0;
  for (Side& s : sides) place_loads(code, s);
}

HExpr ProductTile::locate(Emitter& code, const Side& side, const HExpr& across, int lanes, Position& position) const {
  return block.locate(code, side.factor.own, side.first + across, side.blocks * side.staging.width, lanes, position);
}

/// Neighbouring threads load in the direction in which the factor's elements are closest.
void ProductTile::place_loads(Emitter& code, Side& side) const {
  const Staging& staging = side.staging;
  const int threads = m_.block_threads();
  const int line = (staging.along_reduction ? m_.chunk : staging.width) / staging.lanes;
  const HExpr thread = staging.items < threads ? remainder(block.thread(), staging.items) : block.thread();
  for (int i = 0; i < staging.loads; ++i) {
    const HExpr fast = (line < threads ? remainder(thread, line) : thread + i * threads % line) * staging.lanes;
    const HExpr slow = (line < threads ? quotient(thread, line) : 0) + i * threads / line;
    Load& load = side.loads.emplace_back(Load{code.bind(staging.along_reduction ? fast : slow),
                                              code.bind(staging.along_reduction ? slow : fast), batch});
    // A row that is not live is computed like any other, and never stored.
    locate(code, side, load.across, staging.along_reduction ? 1 : staging.lanes, load.position);
  }
}

Interval ProductTile::chunks(Emitter& code, bool skips_dead) const {
  if (!skips_dead && m_.split == 1) return {0, int32(trips(analysis_, m_))};
  const Interval own = own_trips(block, analysis_, m_, split_);
  HExpr has_work = both(batch_live, block.has_live_part());
  for (const Side& s : sides) {
    if (const HExpr end = block.live_end(s.factor.own); !hl::is_const(end)) has_work = both(has_work, s.first < end);
  }
  const HExpr first = code.bind(hl::simplify(own.begin));
  return {first, first + code.bind(hl::simplify(Halide::select(has_work, own.end - own.begin, 0)))};
}

Stmt ProductTile::for_each_load(const Side& side, const HExpr& chunk,
                                const std::function<void(int, Evaluator&, const HExpr&)>& use) {
  const FusedAxes& reduced = analysis_.reduced;
  const Staging& staging = side.staging;
  Emitter code = block.code();
  for (int i = 0; i < staging.loads; ++i) {
    Position at = side.loads[i].position;
    const HExpr live = block.locate(code, reduced, Block::counter(reduced, chunk) * m_.chunk + side.loads[i].step,
                                    ir::ceil_div(reduced.points, m_.chunk) * m_.chunk,
                                    staging.along_reduction ? staging.lanes : 1, at);
    Evaluator evaluator(block, at, (staging.along_reduction ? reduced : side.factor.own).innermost(), staging.lanes);
    use(i, evaluator, live);
    code.add(evaluator.code.finish());
  }
  return code.finish();
}

HExpr ProductTile::counts(Evaluator& evaluator, const HExpr& live, int lane) const {
  const int guard = analysis_.kernel.reductions[0].guard;
  return guard >= 0 ? both(live, evaluator.value(guard, lane)) : live;
}

Stmt ProductTile::fetch(Side& side, const HExpr& chunk) {
  return for_each_load(side, chunk, [&](int load, Evaluator& evaluator, const HExpr& live) {
    for (int lane = 0; lane < side.staging.lanes; ++lane) {
      const int at = load * side.staging.lanes + lane;
      evaluator.code.add(side.fetched.set(at, evaluator.value(side.factor.value, lane)));
      const HExpr own = counts(evaluator, live, lane);
      side.all_count = hl::is_const_one(own);
      if (!side.all_count) evaluator.code.add(side.counts.set(at, own));
    }
  });
}

Stmt ProductTile::stash(const Side& side, const Array& shared) const {
  const Staging& staging = side.staging;
  std::vector<Stmt> stores;
  for (int i = 0; i < staging.loads; ++i) {
    std::vector<HExpr> values;
    for (int at = i * staging.lanes; at < (i + 1) * staging.lanes; ++at)
      values.push_back(side.all_count ? side.fetched[at]
                                      : operation(ir::Op::Select, f32, {side.counts[at], side.fetched[at], 0.0F}));
    const HExpr place = side.place_of(side.loads[i].step, side.loads[i].across);
    const bool as_vector = staging.lanes > 1 && (staging.is_by_row || !staging.along_reduction);
    if (as_vector) stores.push_back(set_vector(shared, place, values));
    for (int lane = 0; lane < staging.lanes && !as_vector; ++lane)
      stores.push_back(shared.set(place + lane * staging.pitch, values[lane]));
  }
  return when(has_loads(side), sequence(stores));
}

} // namespace halograd::backend::gpu
