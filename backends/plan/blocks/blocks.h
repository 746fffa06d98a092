#pragma once

#include "backends/plan/decisions.h"
#include "backends/target/target.h"
#include "halograd/ir/program.h"

namespace halograd::backend {

/// A fusion group that is computed one block of rows at a time. Its wide tensors, such as attention's scores or a
/// vocabulary's logits, exist only for one block.
struct Blocks {
  /// An axis that is cut. Only the last of them has a `size` above 1.
  struct Cut {
    Dim dim;
    std::int64_t size;
  };
  struct Member {
    std::vector<int> cuts;    ///< where each cut axis is in the node's domain, or -1
    int column = -1;          ///< the same for the columns, if masked ones are skipped
    bool is_local = false;    ///< each block has its own, which no other node sees
    bool accumulates = false; ///< each block adds its part to the result
    /// Set for a map that each block makes from its own earlier value, which starts as this reduction does.
    ir::Reducer runs_as = ir::Reducer::None;
  };

  std::vector<Cut> cuts; ///< outermost first
  int shared = 0;        ///< how many of the first cuts threads divide among them. With 0, they share each kernel
  /// If masked columns are skipped, the axis of those that a block needs.
  std::optional<Dim> columns;
  ir::NodeMap<Member> members;
  /// For leaves that stand for what a running member held after the block before, that member.
  ir::NodeMap<ir::NodePtr> earlier;
  bool is_stream = false; ///< it is a GPU's, and cuts an axis that its results reduce
  std::string subject;    ///< the digest that its decisions go by
};

struct BlockedEntry {
  ir::EntryPoint entry;
  std::vector<Blocks> blocks;
};

/// Finds the tensors that are much larger than what they are made from and what is made of them, and puts those that
/// `decider` wants into fusion groups. A group that needs a wide tensor of an earlier one computes it again.
/// The entry point's maps must have been inlined, and no pass may rebuild the result's nodes.
BlockedEntry form_blocks(const ir::EntryPoint& entry, const Target& target, PlanDecider& decider);

/// The same for a GPU, which needs many independent rows. Each group cuts the axis that its results reduce, and adds
/// them up over those blocks. A softmax's sums are rescaled as its running maximum grows.
BlockedEntry form_streams(const ir::EntryPoint& entry, const Target& target, PlanDecider& decider);

} // namespace halograd::backend
