// The direct mapping: each thread reads its operands straight from global memory.

#include "backends/codegen/arithmetic.h"
#include "backends/gpu/forms.h"
#include "backends/gpu/instructions.h"

namespace halograd::backend::gpu {
namespace {

class DirectBuilder {
public:
  DirectBuilder(const KernelAnalysis& analysis, const Mapping& mapping, bool shuffles)
      : analysis_(analysis), kernel_(analysis.kernel), m_(mapping),
        blocks_(static_cast<std::int64_t>(block_count(analysis, mapping)) / mapping.split),
        block_(kernel_, blocks_ * mapping.split, mapping.block_threads()), results_(m_.tile * m_.output_lanes()),
        spacing_(m_.along != 0 ? 1 : m_.threads),
        in_warp_(shuffles && m_.block_threads() >= warp_threads ? std::clamp(warp_threads / spacing_, 1, m_.reducers)
                                                                : 1) {
    for (const Kernel::Reduction& r : kernel_.reductions)
      sums_.push_back(block_.registers(kernel_.values[r.value].type, results_));
  }

  Stage build() {
    Emitter code = block_.code();
    const HExpr thread = block_.thread();
    const HExpr own = m_.along != 0 ? quotient(thread, m_.reducers) : remainder(thread, m_.threads);
    reducer_ =
        m_.reducers == 1 ? 0 : code.bind(m_.along != 0 ? remainder(thread, m_.reducers) : quotient(thread, m_.threads));
    split_ = m_.split == 1 ? 0 : code.bind(quotient(block_.number(), blocks_));
    const HExpr first =
        Block::counter(analysis_.outputs, m_.split == 1 ? block_.number() : remainder(block_.number(), blocks_)) *
        m_.width(1);
    HExpr any_live;
    for (int t = 0; t < m_.tile; ++t) {
      Output& output = tile_.emplace_back(Output{Position(kernel_.rank())});
      output.live = block_.locate(code, analysis_.outputs, (first + t * m_.threads + own) * m_.output_lanes(),
                                  blocks_ * m_.width(1) * m_.output_lanes(), m_.output_lanes(), output.position);
      any_live = t == 0 ? output.live : any_live || output.live;
    }
    if (!sums_.empty()) code.add(sequence({clear(), when(any_live, reduce()), combine_lanes(), combine_threads()}));
    for (int t = 0; t < m_.tile; ++t) code.add(make_stores(t));
    return block_.finish(code.finish());
  }

private:
  struct Output {
    Position position;
    HExpr live;
  };

  Stmt clear() const {
    std::vector<Stmt> statements;
    for (std::size_t r = 0; r < sums_.size(); ++r) {
      const HExpr start = constant(sums_[r].type, identity(kernel_.reductions[r].reducer, sums_[r].type));
      for (int i = 0; i < results_; ++i) statements.push_back(sums_[r].set(i, start));
    }
    return sequence(statements);
  }

  Stmt reduce() {
    return block_.loops().over(own_trips(block_, analysis_, m_, split_), [&](const HExpr& trip) {
      std::vector<Stmt> copies(m_.unroll);
      for (int copy = 0; copy < m_.unroll; ++copy) {
        const HExpr turn = Block::counter(analysis_.reduced, trip) * m_.unroll + copy;
        copies[copy] = accumulate((turn * m_.reducers + reducer_) * m_.reduced_lanes());
      }
      return sequence(copies);
    });
  }

  /// Accumulates one point of the reduction, or a vector of them.
  Stmt accumulate(const HExpr& point) {
    const FusedAxes& reduced = analysis_.reduced;
    Emitter code = block_.code();
    Position at(kernel_.rank());
    const HExpr live = block_.locate(code, reduced, point, ir::ceil_div(reduced.points, m_.stride()) * m_.stride(),
                                     m_.reduced_lanes(), at);
    for (int t = 0; t < m_.tile; ++t) {
      std::copy_n(tile_[t].position.begin(), kernel_.spatial, at.begin());
      Evaluator evaluator(block_, at, (m_.along != 0 ? reduced : analysis_.outputs).innermost(), m_.lanes);
      for (int lane = 0; lane < m_.lanes; ++lane) {
        const int result = m_.along != 0 ? t : t * m_.lanes + lane;
        for (int r = 0; r < std::ssize(sums_); ++r) {
          const int guard = kernel_.reductions[r].guard;
          const HExpr counts = guard >= 0 ? both(live, evaluator.value(guard, lane)) : live;
          const HExpr running = evaluator.code.bind(sums_[r][result]);
          const HExpr next = evaluator.code.folded(r, evaluator.point(lane), running);
          evaluator.code.add(sums_[r].set(
              result,
              hl::is_const_one(counts) ? next : operation(ir::Op::Select, sums_[r].type, {counts, next, running})));
        }
      }
      code.add(evaluator.code.finish());
    }
    return code.finish();
  }

  /// Gives each of an output's threads the result of all those that are in its warp.
  Stmt combine_lanes() {
    Emitter code = block_.code();
    for (int r = 0; r < std::ssize(sums_) && in_warp_ > 1; ++r) {
      for (int result = 0; result < results_; ++result) {
        HExpr total = code.bind(sums_[r][result]);
        for (int distance = 1; distance < in_warp_; distance *= 2)
          total = code.combined(r, total, from_other_lane(code, total, distance * spacing_));
        code.add(sums_[r].set(result, total));
      }
    }
    return code.finish();
  }

  /// A tree reduction in shared memory, which leaves each output's results with the first of its threads.
  Stmt combine_threads() {
    if (m_.reducers == in_warp_) return nothing();
    std::vector<Array> slots;
    for (const Array& sum : sums_) slots.push_back(block_.shared(sum.type, results_ * m_.block_threads()));
    const auto slot = [&](int result, int reducers_on) {
      return block_.thread() + (result * m_.block_threads() + reducers_on * spacing_);
    };
    std::vector<Stmt> steps;
    for (int before = m_.reducers; before > in_warp_; before = std::max(before / fan_in, in_warp_)) {
      const int after = std::max(before / fan_in, in_warp_);
      std::vector<Stmt> publish;
      Emitter combine = block_.code();
      for (int r = 0; r < std::ssize(sums_); ++r) {
        for (int result = 0; result < results_; ++result) {
          publish.push_back(slots[r].set(slot(result, 0), sums_[r][result]));
          HExpr total = sums_[r][result];
          for (int other = after; other < before; other += after)
            total = combine.combined(r, total, slots[r][slot(result, other)]);
          combine.add(sums_[r].set(result, total));
        }
      }
      // No second barrier is needed: a combining thread next writes only its own slots, which no other thread reads.
      steps.insert(steps.end(), {before == m_.reducers ? sequence(publish) : when(reducer_ < before, sequence(publish)),
                                 barrier(), when(reducer_ < after, combine.finish())});
    }
    return sequence(steps);
  }

  Stmt make_stores(int t) {
    const int lanes = m_.output_lanes();
    Evaluator evaluator(block_, tile_[t].position, analysis_.outputs.innermost(), lanes,
                        [&](int r, int lane) { return sums_[r][t * lanes + lane]; });
    evaluator.make_stores(m_.split > 1 ? split_ * int32(analysis_.outputs.points) : 0);
    const HExpr is_first = m_.reducers > 1 ? reducer_ == 0 : hl::const_true();
    return when(both(both(tile_[t].live, is_first), Block::running()), evaluator.code.finish());
  }

  const KernelAnalysis& analysis_;
  const Kernel& kernel_;
  const Mapping& m_;
  std::int64_t blocks_; ///< for each part of a split reduction
  Block block_;
  int results_;
  int spacing_; ///< between the threads that share an output
  int in_warp_; ///< how many of those combine their results by shuffles
  std::vector<Array> sums_;
  std::vector<Output> tile_;
  HExpr reducer_;
  HExpr split_;
};

} // namespace

Stage direct_stage(const KernelAnalysis& analysis, const Mapping& mapping, bool shuffles) {
  return DirectBuilder(analysis, mapping, shuffles).build();
}

} // namespace halograd::backend::gpu
