#pragma once

#include "backends/kernel/kernel.h"
#include "backends/plan/decisions.h"
#include "backends/plan/layout.h"
#include "backends/target/target.h"
#include "halograd/ir/program.h"

namespace halograd::backend {

/// A block of memory that an entry point uses.
struct Storage {
  ir::NodePtr node;         ///< an input, the batch count, or a tensor in the arena...
  ir::VariablePtr variable; ///< ...unless this is set
  std::int64_t bytes;
  bool is_local = false; ///< it stays within a fusion group or a sliced loop, and each thread has `bytes` of its own
  bool lasts_one_turn = false; ///< a loop writes it anew in each turn, and nothing after the loop reads it
  /// If it stays within a GPU's fusion group, where each block keeps its part of it in shared memory.
  std::optional<std::int64_t> chip_offset;
};

struct Action {
  /// The last four are between ranks. A finished plan has no Sum, but the starts and ends of buckets.
  enum class Kind : std::uint8_t { Run, Copy, Zero, Check, Loop, AllGather, Sum, StartSum, EndSum };

  /// Repeats the `body` actions that follow it. Its storage is the counter that it sets, then any run-time count.
  struct Loop {
    int body = 0;
    std::int64_t turns = 0; ///< at most
    std::int64_t scale = 1; ///< turns for each unit of the count
    bool is_reversed = false;
    bool is_shared = false;      ///< each thread takes some of its turns
    bool is_over_slices = false; ///< of the batch, so that it ends with the call's examples
  };

  Kind kind;
  std::vector<int> storage; ///< a kernel's buffers; destination and source; a check's nodes; or a bucket and its parts
  int kernel = -1;
  ir::Check check;
  std::string label; ///< the variables and outputs that a kernel writes or reads, for people
  /// Neighbours with the same number form a fusion group, whose kernels run once for each slice of the batch.
  int fusion_group = -1;
  std::int64_t slices = 1; ///< of its fusion group, or the turns of its shared loop
  int launch = -1;         ///< on a GPU, neighbours with the same number form a fusion group, which is one launch
  Loop loop;
  bool is_in_loop = false;
  std::int64_t steps = 1; ///< the most that the loops around it take
  std::string subject;    ///< in a fusion group over blocks, the digest that its decisions go by

  /// The actions from this one on that stay together: itself, and a loop's body.
  int extent() const { return 1 + loop.body; }
};

struct EntryPlan {
  ir::EntryPoint entry;
  std::vector<Storage> storage; ///< the inputs come first, then the batch count, the shard range and the lengths
  std::vector<Action> actions;
  std::vector<int> outputs; ///< the storage of each
};

/// Everything about a program that does not depend on schedules.
struct Plan {
  std::string name;
  std::vector<ir::VariablePtr> variables;
  std::set<const ir::Variable*> finite_variables;
  std::set<const ir::Variable*> frozen_variables;
  std::vector<Layout> layouts;    ///< of each variable
  std::vector<Kernel> kernels;    ///< all distinct, unless it is a draft
  std::vector<EntryPlan> entries; ///< "initialize" is the first, and any `derive_entry` the last
  std::vector<PlanDecision> decisions;
  std::vector<ir::NarrowParameter> narrow_parameters;
  int ranks = 1;
  bool is_bounded = false; ///< it was made to fit a limit on memory, with the target's threads

  /// Throws an Error if there is no such entry point.
  int entry_number(std::string_view entry_name) const;
};

/// With names in `only`, just those entry points and "initialize" get kernels. Layouts do not depend on that.
Plan make_plan(const ir::Program& program, const Target& target, const std::vector<std::string>& only = {},
               const PlanChooser& choose = {});

/// The first half of `make_plan`: the actions in their order, with no slices of the batch in fusion groups.
Plan draft_plan(const ir::Program& program, const Target& target, const std::vector<std::string>& only,
                const PlanChooser& choose);
/// The second half.
Plan finish_plan(Plan draft, const Target& target, const PlanChooser& choose);

/// The program that each of `ranks` processes runs on its part of the batch, so that together they compute what
/// `program` computes on the whole. Sums over the batch become sums over the ranks, and whatever else needs other
/// examples all-gathers them. Entry points with another batch size than "train" stay as they are.
ir::Program shard(const ir::Program& program, int ranks);

} // namespace halograd::backend
