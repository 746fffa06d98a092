#pragma once

#include "backends/plan/blocks/blocks.h"
#include "dsl/ir/loops.h"

namespace halograd::backend {

/// Nodes that one loop nest computes: some reductions over the same axes, or none, and then maps and assigning scatters
/// that use them element for element. A scatter-add, a unique and an exchange between ranks are never fused.
struct Group {
  struct Store {
    ir::NodePtr node;
    Indices at;
    Expr value;
  };
  struct Reduction {
    ir::NodePtr node; ///< a read of it in a store's value stands for the accumulator
    Expr body;
  };

  Indices axes; ///< axes of length 1 are left out
  Indices reduced;
  std::vector<Reduction> reductions;
  std::vector<Store> stores;
  bool scatters = false;  ///< the one store adds its value at every point of `axes` and `reduced`
  bool exchanges = false; ///< the one store is an exchange between ranks, and no kernel
  Expr takes_part;        ///< the guard of a unique, whose one store has the key as its value
  /// The loops that it is in, outermost first, and its time axis in each. Those are not among `axes`.
  std::vector<int> loops;
  Indices times;
  Expr examples;   ///< which of `axes` is the batch, if its loop takes a slice of that at a time
  int blocks = -1; ///< the fusion group over blocks that it is in. Then the next three are as in `Blocks::Member`
  Indices cut_axes;
  Expr column;
  bool accumulates = false;

  bool stores_in_loop() const { return scatters || takes_part.defined(); }

  /// The reads of other tensors inside the reduction loop, and outside it.
  std::vector<Expr> inner_reads() const;
  std::vector<Expr> outer_reads() const;
  /// Every node that must be ready first, with the counts of axes and the bases of scatters.
  std::vector<ir::NodePtr> operands() const;
  /// Whether `read` takes each element exactly where the group's stores put theirs.
  bool is_aligned(const Expr& read) const;
};

/// A loop that each example goes through by itself is run for each slice of the batch, on one thread.
struct SlicedLoop {
  std::int64_t slices = 1;
  ir::NodeMap<ir::NodeAxis> batch_axes;
};

/// An entry point's loops, as the planner needs them.
struct PlannedLoops : ir::LoopNest {
  /// With 0 `threads`, no loop is sliced.
  PlannedLoops(const ir::EntryPoint& entry, int threads, std::vector<Blocks> fusion_groups = {});

  /// For each loop.
  std::vector<ir::NodeMap<ir::NodeAxis>> times;
  std::vector<SlicedLoop> sliced;

  std::vector<Blocks> blocks;
  ir::NodeMap<int> blocks_of; ///< for each of their members
};

/// Whether an assigning scatter may be in one loop nest with the values that it stores.
enum class AssigningScatters : std::uint8_t { Fused, Apart };

/// Groups an entry point's nodes. A group depends only on groups before it, and the first holds all that depends only
/// on stored scalars. The groups of a loop or of blocks are next to each other. A group that uses `most_tensors`
/// tensors takes no more nodes.
std::vector<Group> fuse(const ir::EntryPoint& entry, const PlannedLoops& loops, std::size_t most_tensors,
                        PlanDecider& decider, AssigningScatters assigning = AssigningScatters::Fused);

} // namespace halograd::backend
