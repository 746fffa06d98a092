#pragma once

// Several kernels in one launch.

#include "backends/codegen/code.h"
#include "backends/gpu/piece.h"
#include "backends/plan/plan.h"

namespace halograd::backend::gpu {

/// What a block runs in order, with a barrier after each: stages of kernels, and loops over the members after them.
struct Member {
  const Piece* piece; ///< null for a loop
  std::vector<int>
      storage; ///< as in an `Action`, with partial results at the end. -1 for a buffer that it does not use
  Action::Loop loop;
  int action; ///< the plan's
};
using Chain = std::vector<Member>;

struct SharedLaunch {
  int threads = 0;
  std::vector<Chain> chains; ///< side by side, each with blocks of its own
  Chain tail;                ///< what the last block to finish goes on with
};

std::int64_t blocks_of(const Chain& chain);
/// CUDA passes 4 KiB of parameters, and OpenCL promises 1 KiB.
inline std::size_t most_buffers(const Target& target) { return target.is_cuda() ? 510 : 125; }

/// The tensors in global memory that a launch uses, in the order of its parameters.
struct Parameters {
  Parameters(const SharedLaunch& launch, const std::vector<Storage>& all);

  std::vector<int> storage;
  std::vector<Kernel::Buffer> buffers;
};

/// Equal for launches that have the same code.
std::string signature_of(const SharedLaunch& launch, const std::vector<Storage>& storage);
std::unique_ptr<Lowered> lower(const SharedLaunch& launch, const std::vector<Storage>& storage, const Target& target);

/// An entry point as a GPU runs it. Each action is a shared launch, or else one of the plan's own.
struct JoinedPlan {
  EntryPlan plan; ///< its actions have no kernels or storage yet where `launches` has something for them
  std::vector<std::optional<SharedLaunch>> launches;
  std::vector<int> origins; ///< for each action that is one of the plan's own, its number there
};

/// Gives each fusion group one launch. A small kernel takes the block size of a launch that it does not depend on, and
/// runs beside that one's work. One that a single block can do quickly may instead end the launch that it waits for.
/// `code` must outlive the result.
JoinedPlan join_launches(const EntryPlan& plan, const std::vector<Kernel>& kernels, const std::vector<Code>& code,
                         const Target& target);

} // namespace halograd::backend::gpu
