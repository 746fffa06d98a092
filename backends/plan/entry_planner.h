#pragma once

#include "backends/plan/make_kernel.h"
#include "backends/plan/passes.h"

namespace halograd::backend {

/// Turns an entry point's groups into actions, in their order.
class EntryPlanner {
public:
  /// With `only_kernels`, copies and zeroing are kernels too, which a GPU can stop after a failed check.
  /// Each action gets a kernel of its own in `kernels`.
  EntryPlanner(const FusedEntry& fused, const Layouts& layouts, const Target& target, std::vector<Kernel>& kernels);

  EntryPlan run();

private:
  struct OpenLoop {
    int number; ///< in the loop nest, or -1 for a loop over blocks
    std::size_t action;
    Expr turn;
  };
  /// The part of an axis that the open loops have come to.
  struct Range {
    Expr start;
    Dim dim;
  };

  int number(const void* key, Storage storage);
  int storage_of(const ir::VariablePtr& variable);
  int storage_of(const ir::NodePtr& node);

  /// Ends the open loops that are not among `wanted`, and starts the others.
  void enter_loops(const std::vector<int>& wanted);
  /// Returns the number of the turn. With a `count`, that sets how many turns there are.
  Expr start_loop(int number, const Action::Loop& loop, const ir::NodePtr& count);
  void end_loop();
  const Action::Loop& loop_at(const OpenLoop& open) const { return result_.actions[open.action].loop; }
  /// Whether each thread takes its own turns of the open loops.
  bool is_shared() const { return !open_.empty() && loop_at(open_.front()).is_shared; }

  void add_action(Action action);
  std::string label(const Group& group) const;
  /// Gives a scatter the elements that it starts from.
  void prepare(const ir::NodePtr& node);
  /// The same in a loop, where it is done for one step.
  void prepare_step(const Group& scatter);
  void add_group(const Group& group);
  /// The cuts of the group's own loops are added to these.
  void add_kernel(const Group& group, std::vector<Cut> cuts = {});
  /// Fills the first of `storage` from the second, or with zeros if there is none.
  void add_move(const ir::Node& like, const std::vector<int>& storage);
  /// Makes the updates that are not in place.
  void add_late_copies();
  void add_run(BoundKernel bound, const std::string& label);
  void add_check(const ir::Check& check);

  // Loops over blocks, in blocks/block_loops.cpp. `ranges` has one for each cut that the open loops have made.
  void add_blocks(const Blocks& blocks, std::span<const Group> groups);
  std::vector<Range> start_shared_loop(const Blocks& blocks);
  /// Sets a store's tensor to where a reduction starts.
  void clear(const Group& group, const Group::Store& store, ir::Reducer reducer, const std::vector<Range>& ranges);
  void add_last_cut(const Blocks& blocks, std::span<const Group> groups, const std::vector<Range>& ranges);
  void add_block(const Blocks& blocks, std::span<const Group> groups, const std::vector<Range>& ranges);
  /// A tensor of the block that `store` can overwrite, since nothing after its group, the first of `rest`, reads it.
  ir::NodePtr overwritable(const Blocks& blocks, std::span<const Group> rest, const Group::Store& store) const;
  /// Adds a kernel that computes a count, and returns the count's node.
  ir::NodePtr add_count(const Expr& value);

  const FusedEntry& fused_;
  const Layouts& layouts_;
  bool only_kernels_; ///< a GPU copies and zeroes by kernels too
  bool pairs_factors_;
  Precision tensor_cores_; ///< what they may round factors to
  std::vector<Kernel>& kernels_;
  Ordering ordering_;
  std::map<const void*, int> numbers_;
  ir::NodeMap<std::string> names_;
  ir::NodeMap<int> uses_;
  std::set<const ir::Node*> watched_;
  std::vector<OpenLoop> open_;
  EntryPlan result_;
};

} // namespace halograd::backend
