// A unique is a merge sort of (key, position), in which each thread finds where its own element belongs, and then a
// count of the keys that differ from the one before. No two elements are equal, so that place is the number of smaller
// ones. Positions that take no part get the highest key and a position past all others, which sorts them last.

#include <bit>

#include "backends/gpu/forms.h"
#include "halograd/ir/node.h"

namespace halograd::backend::gpu {
namespace {

struct Element {
  HExpr key;
  HExpr position;

  HExpr is_below(const Element& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

struct List {
  Array keys;
  Array positions;

  Element get(Emitter& code, const HExpr& at) const {
    const HExpr place = code.bind(at);
    return {code.bind(keys[place]), code.bind(positions[place])};
  }
  Stmt set(const HExpr& at, const Element& element) const {
    return sequence({keys.set(at, element.key), positions.set(at, element.position)});
  }
};

class UniqueBuilder {
public:
  UniqueBuilder(const Kernel& kernel, const Mapping& mapping)
      : kernel_(kernel), m_(mapping), type_(kernel.values[kernel.stores[0].value].type), count_(kernel.axes[0].extent),
        blocks_(ir::ceil_div(count_, mapping.threads)),
        padded_(blocks_ * mapping.threads), result_{buffer_name(kernel.accesses[kernel.stores[0].access].buffer),
                                                    type_} {
    for (List& list : lists_) list = {work(type_, padded_), work(i32, padded_)};
    heads_ = work(i32, blocks_);
  }

  std::vector<Stage> build() {
    std::vector<Stage> stages = {sort_runs()};
    for (std::int64_t run = m_.threads; run < padded_; run *= m_.ways) {
      stages.push_back(merge(run));
      std::swap(lists_[0], lists_[1]);
    }
    if (blocks_ > 1) stages.push_back(count_heads());
    stages.push_back(write_result());
    return stages;
  }

private:
  struct Sums {
    HExpr up_to_own; ///< the inclusive prefix sum
    HExpr all;
  };

  Array work(DType type, std::int64_t elements) {
    kernel_.buffers.push_back({type, elements, true, true});
    return {buffer_name(static_cast<int>(kernel_.buffers.size()) - 1), type};
  }

  HExpr own_place(const Block& block) const { return block.number() * m_.threads + block.thread(); }

  Stage sort_runs() {
    Block block(kernel_, blocks_, m_.threads);
    Emitter code = block.code();
    Position at(1);
    const HExpr live = block.locate(code, FusedAxes(kernel_, 1), own_place(block), padded_, 1, at);
    Evaluator evaluator(block, at);
    const HExpr takes_part = evaluator.code.bind(both(live, evaluator.value(kernel_.unique.value().guard)));
    const Element own{evaluator.code.bind(Halide::select(takes_part, evaluator.value(kernel_.stores[0].value),
                                                         halide_type(type_).max())),
                      evaluator.code.bind(own_place(block) + Halide::select(takes_part, 0, int32(padded_)))};
    const List run{block.shared(type_, m_.threads), block.shared(i32, m_.threads)};
    const Array below = block.registers(i32, 1);
    const Stmt rank = block.loops().over({0, m_.threads / vector_lanes}, [&](const HExpr& turn) {
      Emitter step = block.code();
      HExpr sum = below[0];
      for (int i = 0; i < vector_lanes; ++i) sum = sum + as_int(run.get(step, turn * vector_lanes + i).is_below(own));
      step.add(below.set(0, sum));
      return step.finish();
    });
    evaluator.code.add(sequence({run.set(block.thread(), own), below.set(0, 0), barrier(), rank,
                                 lists_[0].set(block.number() * m_.threads + below[0], own)}));
    code.add(evaluator.code.finish());
    return block.finish(code.finish());
  }

  /// How many elements are below `own` in `runs` sorted runs from `first` on. The searches go side by side, so that
  /// their loads overlap.
  HExpr count_below(Block& block, Emitter& code, const Element& own, const HExpr& first, std::int64_t run, int runs) {
    const Array found = block.registers(i32, runs);
    const int levels = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(run)));
    for (int i = 0; i < runs; ++i) code.add(found.set(i, 0));
    code.add(block.loops().over({0, levels}, [&](const HExpr& level) {
      Emitter step = block.code();
      const HExpr length = step.bind(as_int(HExpr(1U << (levels - 1)) >> Halide::cast<std::uint32_t>(level)));
      for (int i = 0; i < runs; ++i) {
        const HExpr so_far = step.bind(found[i]);
        const HExpr last = step.bind(first + int32(std::min(i * run, padded_)) + so_far + length - 1);
        const HExpr exists = so_far + length <= int32(run) && last < int32(padded_);
        const HExpr is_below = lists_[0].get(step, Halide::min(last, int32(padded_ - 1))).is_below(own);
        step.add(found.set(i, so_far + Halide::select(exists && is_below, length, 0)));
      }
      return step.finish();
    }));
    HExpr total = found[0];
    for (int i = 1; i < runs; ++i) total = total + found[i];
    return code.bind(total);
  }

  Stage merge(std::int64_t run) {
    const int ways = static_cast<int>(std::min<std::int64_t>(m_.ways, ir::ceil_div(padded_, run)));
    const std::int64_t merged = std::min(run * ways, padded_);
    Block block(kernel_, blocks_, m_.threads);
    Emitter code = block.code();
    const Element own = lists_[0].get(code, own_place(block));
    const HExpr first = code.bind(quotient(own_place(block), merged) * int32(merged));
    code.add(lists_[1].set(first + count_below(block, code, own, first, run, ways), own));
    return block.finish(code.finish());
  }

  HExpr is_head(Emitter& code, const HExpr& place, const Element& own) const {
    const HExpr differs = place == 0 || lists_[0].keys[Halide::max(place - 1, 0)] != own.key;
    return code.bind(own.position < int32(padded_) && differs);
  }

  /// A prefix sum, in two levels, over one value from each thread.
  Sums add_up(Block& block, Emitter& code, const HExpr& value) const {
    const int groups = m_.threads / fan_in;
    const Array values = block.shared(i32, m_.threads);
    const Array totals = block.shared(i32, groups);
    const HExpr group = code.bind(quotient(block.thread(), fan_in));
    const HExpr member = code.bind(remainder(block.thread(), fan_in));
    const auto sum_of = [&](int count, const std::function<HExpr(const HExpr&)>& term) {
      const Array sum = block.registers(i32, 1);
      code.add(sum.set(0, 0));
      code.add(block.loops().over({0, count}, [&](const HExpr& i) { return sum.set(0, sum[0] + term(i)); }));
      return code.bind(sum[0]);
    };
    code.add(sequence({values.set(block.thread(), value), barrier()}));
    const HExpr within =
        sum_of(fan_in, [&](const HExpr& i) { return Halide::select(i <= member, values[group * fan_in + i], 0); });
    code.add(sequence({when(member == fan_in - 1, totals.set(group, within)), barrier()}));
    const HExpr before = sum_of(groups, [&](const HExpr& i) { return Halide::select(i < group, totals[i], 0); });
    return {before + within, sum_of(groups, [&](const HExpr& i) { return totals[i]; })};
  }

  Stage count_heads() {
    Block block(kernel_, blocks_, m_.threads);
    Emitter code = block.code();
    const HExpr place = code.bind(own_place(block));
    const Sums sums = add_up(block, code, as_int(is_head(code, place, lists_[0].get(code, place))));
    code.add(when(block.thread() == 0, heads_.set(block.number(), sums.all)));
    return block.finish(code.finish());
  }

  HExpr heads_before(Block& block, Emitter& code) const {
    if (blocks_ == 1) return 0;
    const Array sum = block.registers(i32, 1);
    const HExpr turns = quotient(block.number() - block.thread() + (m_.threads - 1), m_.threads);
    code.add(sum.set(0, 0));
    code.add(block.loops().over({0, turns}, [&](const HExpr& turn) {
      return sum.set(0, sum[0] + heads_[turn * m_.threads + block.thread()]);
    }));
    return add_up(block, code, sum[0]).all;
  }

  Stage write_result() {
    const ir::UniqueParts parts(count_);
    Block block(kernel_, blocks_, m_.threads);
    Emitter code = block.code();
    const auto set = [&](std::int64_t part, const HExpr& at, const HExpr& value) {
      return result_.set(at + int32(part), value);
    };
    const HExpr place = code.bind(own_place(block));
    const Element own = lists_[0].get(code, place);
    const HExpr head = is_head(code, place, own);
    const HExpr earlier = heads_before(block, code);
    const HExpr so_far = code.bind(earlier + add_up(block, code, as_int(head)).up_to_own);
    const HExpr takes_part = code.bind(own.position < int32(padded_));
    const HExpr position = code.bind(own.position - Halide::select(takes_part, 0, int32(padded_)));

    Emitter first_of_key = block.code();
    const HExpr end = count_below(block, first_of_key, {own.key, int32(padded_)}, 0, padded_, 1);
    first_of_key.add(sequence({set(parts.values, so_far - 1, own.key), set(parts.counts, so_far - 1, end - place)}));
    code.add(sequence(
        {when(head, first_of_key.finish()),
         when(position < int32(count_), set(parts.inverse, position, Halide::select(takes_part, so_far - 1, 0))),
         when(place == int32(padded_ - 1), set(parts.count, 0, so_far))}));
    return block.finish(code.finish());
  }

  Kernel kernel_; ///< with the work buffers added
  const Mapping& m_;
  DType type_;
  std::int64_t count_;
  std::int64_t blocks_;
  std::int64_t padded_;
  Array result_;
  std::array<List, 2> lists_{}; ///< the first holds the elements, and the second is free
  Array heads_{};               ///< for each block, how many keys differ from the one before
};

} // namespace

std::vector<Stage> unique_stages(const Kernel& kernel, const Mapping& mapping) {
  return UniqueBuilder(kernel, mapping).build();
}

} // namespace halograd::backend::gpu
