// Each row of a scatter's result is owned by one block, which scans all positions and adds those that target its rows.
// That needs no atomic additions, so the order of a sum is fixed and results repeat.

#include <numeric>

#include "backends/codegen/arithmetic.h"
#include "backends/gpu/forms.h"

namespace halograd::backend::gpu {
namespace {

class ScatterBuilder {
public:
  ScatterBuilder(const KernelAnalysis& analysis, const Mapping& mapping)
      : analysis_(analysis), kernel_(analysis.kernel), m_(mapping), access_(kernel_.accesses[kernel_.stores[0].access]),
        blocks_(ir::ceil_div(analysis.outputs.points, mapping.threads)),
        block_(kernel_, blocks_ * mapping.owners, mapping.threads), result_{buffer_name(access_.buffer),
                                                                            kernel_.buffers[access_.buffer].type},
        held_at_(block_.registers(i64, 1)), held_(block_.registers(result_.type, 1)), position_(kernel_.rank()) {}

  Stage build() {
    Emitter code = block_.code();
    owner_ = code.bind(quotient(block_.number(), blocks_));
    const HExpr output =
        Block::counter(analysis_.outputs, remainder(block_.number(), blocks_)) * m_.threads + block_.thread();
    adds_ = code.bind(
        both(block_.locate(code, analysis_.outputs, output, blocks_ * m_.threads, 1, position_), Block::running()));
    code.add(held_at_.set(0, int64(-1)));
    code.add(held_.set(0, constant(result_.type, {})));
    code.add(analysis_.has_uniform_rows && m_.owners > 1 ? look_together() : look_alone());
    code.add(put_back());
    return block_.finish(code.finish());
  }

private:
  /// Whether the row that a position adds to is this block's.
  HExpr is_own(Evaluator& evaluator, const Position& at) const {
    if (m_.owners == 1) return hl::const_true();
    std::vector<std::pair<HExpr, std::int64_t>> terms;
    for (const int axis : analysis_.reduced.axes) terms.emplace_back(at[axis], access_.strides[axis]);
    for (const auto& term : access_.indirect) terms.emplace_back(evaluator.value(term.value), term.stride);
    std::int64_t unit = 0;
    for (const auto& [value, stride] : terms) unit = std::gcd(unit, stride);
    const auto word = [](std::int64_t value) { return HExpr(static_cast<std::uint32_t>(value)); };
    HExpr row = word(0);
    for (const auto& [value, stride] : terms) {
      if (stride != 0) row = row + Halide::cast<std::uint32_t>(value) * word(stride / unit);
    }
    return as_int(row & word(m_.owners - 1)) == owner_;
  }

  Stmt put_back() const { return when(held_at_[0] >= 0, result_.set(held_at_[0], held_[0])); }

  /// An element stays in a register until another is added to, so a frequent id does not wait for memory each time.
  Stmt add(const Position& at) {
    Evaluator evaluator(block_, at);
    const HExpr added = evaluator.value(kernel_.stores[0].value);
    const HExpr index = evaluator.code.bind(wide(evaluator.code.index(access_, evaluator.point(0))));
    evaluator.code.add(
        when(index != held_at_[0], sequence({put_back(), held_.set(0, result_[index]), held_at_.set(0, index)})));
    evaluator.code.add(held_.set(0, operation(ir::Op::Add, result_.type, {evaluator.code.bind(held_[0]), added})));
    return evaluator.code.finish();
  }

  /// `body` gets a position's coordinates, and whether it is live and this block's.
  Stmt look_at(const HExpr& point, std::int64_t bound, const std::function<Stmt(const Position&, const HExpr&)>& body) {
    Emitter code = block_.code();
    Position at = position_;
    const HExpr live = block_.locate(code, analysis_.reduced, point, bound, 1, at);
    Evaluator evaluator(block_, at);
    evaluator.code.add(body(at, both(live, is_own(evaluator, at))));
    code.add(evaluator.code.finish());
    return code.finish();
  }

  Stmt look_alone() {
    const HExpr end = as_int(block_.live_end(analysis_.reduced));
    return when(adds_, block_.loops().over({0, end}, [&](const HExpr& point) {
      return look_at(point, analysis_.reduced.points,
                     [&](const Position& at, const HExpr& wanted) { return when(wanted, add(at)); });
    }));
  }

  /// In each round every thread looks at up to 32 positions, and leaves a bit for each in shared memory.
  Stmt look_together() {
    Loops& loops = block_.loops();
    const FusedAxes& reduced = analysis_.reduced;
    const int bits = static_cast<int>(std::min<std::int64_t>(ir::ceil_div(reduced.points, m_.threads), 32));
    const int round_size = bits * m_.threads;
    const Array words = block_.shared(u32, m_.threads);
    const Array word = block_.registers(u32, 1);
    const HExpr rounds = quotient(hl::simplify(block_.live_end(reduced) + (round_size - 1)), round_size);
    const HExpr one(1U);
    return loops.over({0, as_int(rounds)}, [&](const HExpr& round) {
      const auto point = [&](const HExpr& bit, const HExpr& thread) {
        return Block::counter(reduced, round) * round_size + bit * m_.threads + thread;
      };
      const Stmt mark = loops.over({0, bits}, [&](const HExpr& bit) {
        return look_at(point(bit, block_.thread()), ir::ceil_div(reduced.points, round_size) * round_size,
                       [&](const Position&, const HExpr& wanted) {
                         return word.set(
                             0, word[0] | (Halide::cast<std::uint32_t>(wanted) << Halide::cast<std::uint32_t>(bit)));
                       });
      });
      const Stmt add_marked = loops.over({0, m_.threads}, [&](const HExpr& thread) {
        const Stmt each_bit = loops.with(as_int(Halide::popcount(word[0])), [&](const HExpr& count) {
          return loops.over({0, count}, [&](const HExpr&) {
            Emitter code = block_.code();
            const HExpr left = code.bind(word[0]);
            const HExpr lowest = as_int(Halide::popcount((left - one) & ~left));
            Position at = position_;
            block_.locate(code, reduced, point(lowest, thread), reduced.points, 1, at);
            code.add(sequence({word.set(0, left & (left - one)), add(at)}));
            return code.finish();
          });
        });
        return sequence({word.set(0, words[thread]), each_bit});
      });
      return sequence({word.set(0, HExpr(0U)), mark, words.set(block_.thread(), word[0]), barrier(),
                       when(adds_, add_marked), barrier()});
    });
  }

  const KernelAnalysis& analysis_;
  const Kernel& kernel_;
  const Mapping& m_;
  const Kernel::Access& access_;
  std::int64_t blocks_; ///< the blocks of each owner
  Block block_;
  Array result_;
  Array held_at_;
  Array held_;
  Position position_;
  HExpr owner_;
  HExpr adds_;
};

} // namespace

Stage scatter_stage(const KernelAnalysis& analysis, const Mapping& mapping) {
  return ScatterBuilder(analysis, mapping).build();
}

} // namespace halograd::backend::gpu
