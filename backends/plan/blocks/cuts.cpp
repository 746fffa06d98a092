#include "backends/plan/blocks/cuts.h"

#include <bit>

#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::NodePtr;
using Passes = std::vector<std::vector<NodePtr>>;

/// Smaller tensors stay in a cache anyway. A product with weights streams them again for each block, so it needs more.
constexpr double least_bytes = 1e6;
constexpr double least_bytes_with_weights = 16e6;

/// What the choice of a block depends on.
struct Sizes {
  Sizes(const Family& family, const Passes& passes)
      : bytes(4 * static_cast<double>(element_count(family.seed->shape))) {
    for (const int axis : family.rows) rows *= family.seed->shape[axis].capacity();
    for (const NodePtr& node : family.nodes) {
      if (!family.wide.contains(node.get()) || node->is_map()) continue;
      has_weights |= std::ranges::any_of(ir::operands(*node),
                                         [](const NodePtr& one) { return one->variable && one->shape.size() > 1; });
      const auto times =
          std::ranges::count_if(passes, [&](const auto& pass) { return std::ranges::count(pass, node) > 0; });
      repeats = std::max(repeats, static_cast<int>(times) - 1);
    }
  }

  double bytes;
  std::int64_t rows = 1;
  bool has_weights = false;
  int repeats = 0; ///< how often a product is computed again
};

bool pays(const Family& family, const Sizes& sizes, Thrift thrift) {
  const bool is_cheap = sizes.repeats == 0 || !sizes.has_weights;
  if (thrift >= (is_cheap ? Thrift::Cheaply : Thrift::Fully) && sizes.repeats <= 1) return true;
  if (!sizes.has_weights) return sizes.bytes >= least_bytes && widening(*family.seed) >= 3 && sizes.repeats <= 3;
  return sizes.bytes >= least_bytes_with_weights &&
         (sizes.repeats == 0 || (sizes.repeats == 1 && widening(*family.seed) >= 16));
}

std::int64_t preferred_rows(const Sizes& sizes, const Target& target, bool skips) {
  if (sizes.has_weights && target.thrift != Thrift::None) return sizes.rows <= 256 ? 64 : 128;
  if (sizes.has_weights) return sizes.rows <= 256 ? 128 : sizes.rows <= 2048 ? 256 : 512;
  // Fewer rows would not reuse the other factor, and more would compute more of what a causal mask hides.
  constexpr std::int64_t usual = 64;
  const double fitting = 0.25 * static_cast<double>(target.l2_bytes * sizes.rows) / sizes.bytes;
  return skips ? usual
               : std::max<std::int64_t>(usual,
                                        static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(fitting))));
}

/// At most `most`. A divisor of `extent` if one is near, since a last block of another size needs kernels of its own.
std::int64_t block_size(std::int64_t extent, std::int64_t most) {
  for (std::int64_t size = most; 4 * size > 3 * most; --size) {
    if (extent % size == 0) return size;
  }
  return most;
}

/// The inner axes stay whole as far as they fit into `rows`.
void cut_rows(const Family& family, std::int64_t rows, Cutting& cutting) {
  const auto extent = [&] { return family.seed->shape[cutting.axes.back()].capacity(); };
  for (cutting.axes = family.rows; !cutting.axes.empty() && extent() <= rows; cutting.axes.pop_back()) rows /= extent();
  if (!cutting.axes.empty()) cutting.size = block_size(extent(), rows);
}

bool keeps_threads_busy(const Family& family, const std::vector<NodePtr>& pass, const Cutting& cutting, int threads) {
  std::int64_t turns = 1;
  for (int i = 0; i < shareable_cuts(family, pass, cutting); ++i)
    turns *= family.seed->shape[cutting.axes[i]].capacity() / (i + 1 == std::ssize(cutting.axes) ? cutting.size : 1);
  return 10 * turns >= 7 * ir::ceil_div(turns, threads) * threads;
}

} // namespace

int shareable_cuts(const Family& family, const std::vector<NodePtr>& pass, const Cutting& cutting) {
  int count = 0;
  for (const int axis : cutting.axes) {
    const Dim& dim = family.seed->shape[axis];
    const std::int64_t size = axis == cutting.axes.back() ? cutting.size : 1;
    // The turns of a shared loop are all alike, and only its outermost axis can stop early.
    if (dim.is_counted() ? count > 0 || size > 1 : dim.capacity() % size != 0) break;
    if (std::ranges::any_of(pass, [&](const NodePtr& node) { return family.is_reduced(*node, axis); })) break;
    ++count;
  }
  return count;
}

Cutting decide_cutting(const Family& family, const Passes& passes, const Target& target, PlanDecider& decider) {
  const Sizes sizes(family, passes);
  const Subject subject = subject_of("blocks of", joined({family.seed}, family.nodes));
  const Expr masked = masked_condition(family);
  const std::int64_t usual = preferred_rows(sizes, target, masked.defined());
  const bool is_preferred = pays(family, sizes, target.thrift) && usual < sizes.rows;
  Choice rows{"rows", {0}, is_preferred ? usual : 0, {0}, sizes.rows - 1};
  for (const std::int64_t value : {usual / 2, usual, 2 * usual}) {
    const bool is_plausible = is_preferred || (!sizes.has_weights && sizes.bytes >= least_bytes / 4 && value >= usual);
    if (is_plausible && value < sizes.rows) rows.values.push_back(value);
  }
  Cutting cutting{.subject = subject.digest};
  if (const std::int64_t chosen = decider.ask(subject, rows); chosen > 0) cut_rows(family, chosen, cutting);
  if (cutting.axes.empty()) return cutting;
  if (masked.defined() && decider.ask_flag(subject, "skip_masked", true)) cutting.masked = masked;
  // One thread and two have the same plan, and so the same results.
  const bool is_even = std::ranges::all_of(passes, [&](const std::vector<NodePtr>& pass) {
    return keeps_threads_busy(family, pass, cutting, std::max(target.threads, 2));
  });
  cutting.threads_take_blocks =
      decider.ask_flag(subject, "threads_take_blocks", is_even && !sizes.has_weights, !sizes.has_weights);
  return cutting;
}

} // namespace halograd::backend
