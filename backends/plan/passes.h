#pragma once

// The passes that `make_plan` runs, in order. Fusion, layouts and flattening have headers of their own.

#include "backends/plan/plan.h"

namespace halograd::backend {

/// Cuts each computed tensor down to the box that its readers reach. The gradient of a padded image, for one, is
/// needed only inside the border.
ir::EntryPoint crop_unread(const ir::EntryPoint& entry);

/// Lets sums leave out a border of zeros, such as the gradient of a slice has. The entry point must be simplified, and
/// is so afterwards.
ir::EntryPoint skip_zero_borders(const ir::EntryPoint& entry);

/// Keeps loops' carries only at the start of each segment of steps, and computes the steps between again where they are
/// needed. Memory then grows with the square root of the length, and most steps are computed twice.
ir::EntryPoint segment_loops(const ir::EntryPoint& entry);

/// Lets threads share a long scatter into short rows: each part of it adds into a copy of its own, and the copies are
/// summed. The number of parts does not depend on the threads, so neither does the result.
ir::EntryPoint split_scatters(const ir::EntryPoint& entry);

/// Rewrites sums of products in which a window of 3 x 3 slides over one factor, by Winograd's F(4, 3). It
/// takes a quarter of the multiplications, and covers a convolution and both its gradients.
/// The entry point must be simplified, and is so afterwards.
ir::EntryPoint apply_winograd(const ir::EntryPoint& entry, Winograd choice, const std::set<const ir::Variable*>& frozen,
                              PlanDecider& decider);

/// Makes a sum over the batch, such as a small weight's gradient, a sum of each example's own sum. That part can join a
/// fusion group, so that its operands need not outlive their slice.
ir::EntryPoint split_batch_sums(const ir::EntryPoint& entry, const Target& target, PlanDecider& decider);

/// Whether rounding error in place of an exact zero in `source` could change a result visibly: such an element reaches
/// an output, a ReLU, a comparison or another operation with a kink or a jump. `order` has the entry point's nodes,
/// operands first.
bool zeros_matter(const ir::NodePtr& source, const std::vector<ir::NodePtr>& order, const ir::EntryPoint& entry);

/// Decides which tensors exist at all. A map with one reader moves into that reader, unless it would be
/// computed many times over there. A cheap map of a tensor that is stored anyway moves into all its readers. A
/// reduction with one reader takes on that reader's axes, so that a crop, permutation or reshape between the two does
/// not keep them from fusing. Afterwards every output and update is a computed node of its own.
/// With `repeats_masks`, a cheap formula of positions alone is never stored, however often it is read.
ir::EntryPoint inline_maps(const ir::EntryPoint& entry, bool repeats_masks = false);

/// Whether `reader` takes each element of `operand` many times. A border or a crop changes the count a little, and a
/// broadcast or a contraction multiplies it.
bool is_repeated(const ir::Node& operand, const ir::Node& reader);

/// Computes cheap maps again for the readers that come long after them, from tensors that are kept that long anyway.
/// The entry point's maps must have been inlined, and are so afterwards.
ir::EntryPoint recompute_cheap_maps(const ir::EntryPoint& entry, Thrift thrift, PlanDecider& decider);

/// Gives each contraction in a loop its own copy of a factor that does not change, unless it is the first to read that
/// weight. The copy is made before the loop, and has the layout that suits the contraction.
ir::EntryPoint copy_loop_weights(const ir::EntryPoint& entry);

/// Marks the products of Winograd's method, whose transforms would magnify the rounding of a narrow factor.
inline constexpr const char* winograd_label = "Winograd's products";
bool has_winograd_products(const Group& group);

/// Gives the backward pass bf16 copies of the forward pass's large tensors, so that the f32 ones are freed early. The
/// forward pass itself is unchanged. A tensor stays as it is where rounding could flip a comparison or be magnified.
void save_activations_in_bf16(FusedEntry& fused);

/// The estimated vector instructions for one evaluation of these expressions.
std::int64_t cost_of(const std::vector<Expr>& expressions);

struct Ordering {
  /// Numbers of groups, and from `groups.size()` up, of checks.
  std::vector<std::size_t> sequence;
  /// The new values that overwrite their variables directly. The others are copied when the call ends.
  std::set<const ir::Node*> in_place;
};

/// Orders groups and checks so that as many updates as possible happen in place: after every check, and
/// after every other reader of the old value.
Ordering order(const FusedEntry& fused);

/// Finds kernels that treat each example by itself, moves them together where their order allows, and cuts them down
/// to a slice of the batch. One thread then takes a slice through the whole fusion group in its own cache,
/// with no barrier between kernels. Tensors that never leave a group become thread-local.
/// Each action must have a kernel of its own in `kernels`.
void form_fusion_groups(EntryPlan& plan, std::vector<Kernel>& kernels, const Target& target, PlanDecider& decider);

/// The same for a GPU: finds kernels that pass each other only their own rows of tensors, and cuts those rows into
/// parts. One block then takes a part through all of them, in one launch. Tensors that never leave a group stay in
/// shared memory if they fit. Each kernel still covers all parts, so it can also be launched alone.
void form_row_groups(EntryPlan& plan, std::vector<Kernel>& kernels, const Target& target, PlanDecider& decider);

/// Makes one kernel of many that differ only in their offsets, as those of an unrolled loop do. It reads the offsets
/// from a literal, which is added to `literals`. Each action must have a kernel of its own in `kernels`.
void share_offset_kernels(EntryPlan& plan, std::vector<Kernel>& kernels,
                          std::map<std::string, ir::VariablePtr>& literals);

/// Replaces the sums over ranks with buckets of them. A bucket starts as soon as it is full, and whatever needs its
/// results moves behind all the work that does not, so that sums travel while the backward pass goes on.
void form_buckets(EntryPlan& plan, const std::vector<Kernel>& kernels);

} // namespace halograd::backend
