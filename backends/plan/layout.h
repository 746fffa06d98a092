#pragma once

#include <map>

#include "backends/plan/loop_storage.h"

namespace halograd::backend {

/// How a tensor's elements lie in memory.
struct Layout {
  std::vector<int> order; ///< the axes, outermost first
  /// If positive, the innermost axis is cut into panels of this width, and the panels are outermost of all.
  /// A contraction then streams each panel from consecutive addresses.
  std::int64_t block = 0;

  static Layout row_major(std::size_t rank);
  /// The shape of the row-major array that has the same memory, and a position in it.
  Shape storage_shape(const Shape& shape) const;
  Indices storage_position(const Indices& at) const;

  bool operator==(const Layout&) const = default;
};

/// Marks a tensor that is made of weights and read many times, such as a loop's copy. It is laid out as weights are.
inline constexpr const char* weights_label = "prepared weights";

struct FusedEntry {
  ir::EntryPoint entry;
  PlannedLoops loops;
  LoopStorage storage{entry, loops};
  std::vector<Group> groups;
};

/// One layout for every tensor of a program. Weights are laid out for the first contraction that reads them,
/// with the axis that it vectorises innermost, and optimizer state and activations follow.
class Layouts {
public:
  /// Earlier entries take precedence. Panels are made of vectors of `lanes`, and with 0 there are none.
  Layouts(const std::vector<const FusedEntry*>& entries, std::int64_t lanes, PlanDecider& decider);

  Layout of(const ir::Node& node) const;
  Layout of(const ir::Variable& variable) const;

private:
  const void* key(const ir::Node& node) const;
  void choose(const Group& group, bool may_decide_weights);
  void propagate(const Group& group);
  void follow_formula(const ir::Node& weights);
  /// The axes among `axes` that `read` moves along, outermost in memory first.
  Indices axes_by_stride(const Expr& read, const Indices& axes) const;
  Indices contraction_order(const Group& group, const Expr& a, const Expr& b, bool may_decide_weights);
  void decide_weights(const Group& group, const Expr& weights, const Expr& other, const Expr& vector_axis);

  std::int64_t lanes_;
  PlanDecider& decider_;
  ir::NodeMap<const ir::Variable*> updated_;          ///< a variable's new value has the variable's layout
  ir::NodeMap<const ir::Node*> carries_;              ///< and a link's `next` has its carry's
  std::map<const void*, std::vector<int>> time_axes_; ///< along which a loop reads a tensor a step at a time
  std::map<const void*, Layout> fixed_;               ///< those that the runtime's API or a scatter dictates
  std::map<const void*, Layout> decided_;             ///< weights, and what must match them
  std::map<const void*, Layout> following_;           ///< the rest
};

} // namespace halograd::backend
