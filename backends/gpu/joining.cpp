// Decides which of an entry point's kernels share a launch.

#include "backends/gpu/launch.h"
#include "backends/plan/uses.h"
#include "backends/target/gpu_model.h"

namespace halograd::backend::gpu {
namespace {

using gpu_model::launch_cycles;

/// These bound a launch's code, and how much earlier than planned a kernel may run.
constexpr std::size_t most_joined = 16;

constexpr std::size_t farthest_join = 8;

/// The buffers that a stage reads or writes. Each half of a split kernel has those of the other too.
std::vector<bool> used_buffers(const Kernel& kernel) {
  std::vector<bool> used(kernel.buffers.size());
  for (const std::vector<int>& values : {kernel.inner_values(), kernel.outer_values()}) {
    for (const Kernel::Access* read : reads_among(kernel, values)) used[read->buffer] = true;
  }
  for (const Kernel::Store& store : kernel.stores) used[kernel.accesses[store.access].buffer] = true;
  for (const Kernel::Axis& axis : kernel.axes) {
    if (axis.count >= 0) used[axis.count] = true;
  }
  return used;
}

Uses uses_of(const Chain& chain) {
  Uses uses;
  for (const Member& member : chain) {
    for (std::size_t i = 0; i < member.storage.size(); ++i) {
      const bool writes = member.piece != nullptr ? member.piece->kernel.buffers[i].written : i == 0;
      if (member.storage[i] >= 0) (writes ? uses.written : uses.read).insert(member.storage[i]);
    }
  }
  return uses;
}

/// Whether it is one stage that costs little more than its launch, so that its schedule hardly matters.
bool is_small(const Chain& chain) {
  const Piece* piece = chain.front().piece;
  return chain.size() == 1 && piece->mapping.staged == 0 && piece->mapping.split == 1 &&
         piece->estimate.cycles <= 3 * launch_cycles;
}

class Joiner {
public:
  Joiner(const EntryPlan& plan, const std::vector<Kernel>& kernels, const std::vector<Code>& code, const Target& target)
      : plan_(plan), kernels_(kernels), code_(code), target_(target), device_(target.gpu.value()),
        storage_(plan.storage) {}

  JoinedPlan run() {
    add_actions(0, static_cast<int>(plan_.actions.size()));
    JoinedPlan result{{plan_.entry, std::move(storage_), {}, plan_.outputs}};
    for (Slot& slot : slots_) {
      const bool is_plain = slot.wanted.chains.size() == 1 && slot.wanted.chains[0].size() == 1 &&
                            slot.wanted.tail.empty() && code_[plan_.actions[slot.action].kernel].stages.size() == 1;
      const bool is_shared = !slot.wanted.chains.empty() && !is_plain;
      result.plan.actions.push_back(is_shared ? Action{Action::Kind::Run} : plan_.actions[slot.action]);
      result.plan.actions.back().loop.body = slot.body;
      result.launches.push_back(is_shared ? std::optional(std::move(slot.fitted)) : std::nullopt);
      result.origins.push_back(slot.action);
    }
    return result;
  }

private:
  /// A launch that is being filled, or an action that stays as it is.
  struct Slot {
    int action; ///< the first in it
    Uses uses;
    SharedLaunch wanted;
    SharedLaunch fitted; ///< the same, with one size of block
    int depth = 0;       ///< the launches on the longest path to its end
    int body = 0;        ///< of a loop that the host runs
  };

  void add_actions(int begin, int end) {
    for (int i = begin; i < end;) {
      const Action& action = plan_.actions[i];
      if (action.launch >= 0) {
        Chain chain;
        for (; i < end && plan_.actions[i].launch == action.launch; ++i) chain.push_back(members_of(i).front());
        add(chain);
        continue;
      }
      if (action.kernel >= 0 && code_[action.kernel].stages[0].piece) {
        for (const Member& stage : members_of(i)) add({stage});
      } else {
        add_as_it_is(i);
      }
      i += action.extent();
    }
  }

  /// Nothing moves past a check, or into or out of a loop that the host runs.
  void add_as_it_is(int number) {
    const Action& action = plan_.actions[number];
    const std::size_t own = slots_.size();
    slots_.push_back(
        {.action = number, .uses = backend::uses_of(action, plan_, kernels_), .depth = depth_before(own) + 1});
    if (action.kernel >= 0) return;
    first_open_ = slots_.size();
    add_actions(number + 1, number + action.extent());
    first_open_ = slots_.size();
    slots_[own].body = static_cast<int>(slots_.size() - own - 1);
  }

  std::vector<Member> members_of(int number) {
    const Action& action = plan_.actions[number];
    if (action.kernel < 0) return {{nullptr, action.storage, action.loop, number}};
    std::vector<int> storage = action.storage;
    for (const std::int64_t bytes : code_[action.kernel].partial_bytes) {
      storage.push_back(static_cast<int>(storage_.size()));
      storage_.push_back({.bytes = bytes, .lasts_one_turn = true});
    }
    std::vector<Member> members;
    for (const Code::Stage& stage : code_[action.kernel].stages) {
      Member& member = members.emplace_back(Member{stage.piece.get(), storage, {}, number});
      const std::vector<bool> used = used_buffers(stage.piece->kernel);
      for (std::size_t i = 0; i < used.size(); ++i) member.storage[i] = used[i] ? storage[i] : -1;
    }
    return members;
  }

  /// The longest path through the few slots before this one.
  int depth_before(std::size_t slot) const {
    int depth = 0;
    for (std::size_t i = slot - std::min(slot, farthest_join); i < slot; ++i) depth = std::max(depth, slots_[i].depth);
    return depth;
  }

  void add(const Chain& chain) {
    const Uses uses = uses_of(chain);
    const std::size_t lowest = std::max(first_open_, slots_.size() - std::min(slots_.size(), farthest_join));
    std::size_t first = slots_.size(); // from which on it depends on nothing
    while (first > lowest && !slots_[first - 1].uses.conflicts(uses)) --first;
    int depth = depth_before(lowest) + 1;
    for (std::size_t i = lowest; i < first; ++i)
      depth = std::max(depth, slots_[i].uses.conflicts(uses) ? slots_[i].depth + 1 : 0);
    const auto joins = [&](Slot& slot, bool as_tail) {
      // Large work that can overlap an earlier launch, as a branch of the graph, must not be made to wait for it.
      const bool delays_branch =
          target_.is_cuda() && !as_tail && slot.depth < depth && !std::ranges::all_of(slot.wanted.chains, is_small);
      if (slot.wanted.chains.empty() || delays_branch) return false;
      SharedLaunch larger = slot.wanted;
      as_tail ? larger.tail.push_back(chain.front()) : larger.chains.push_back(chain);
      std::optional<SharedLaunch> fitted = with_one_block_size(larger);
      if (!fitted) return false;
      slot.wanted = std::move(larger);
      slot.fitted = std::move(*fitted);
      slot.uses.add(uses);
      if (!as_tail) slot.depth = std::max(slot.depth, depth);
      return true;
    };
    for (std::size_t i = first; i < slots_.size(); ++i) {
      if (joins(slots_[i], false)) return;
    }
    if (first > lowest && is_small(chain) && joins(slots_[first - 1], true)) return;
    const SharedLaunch alone{threads_of(chain), {chain}};
    slots_.push_back({chain.front().action, uses, alone, alone, depth});
  }

  static int threads_of(const Chain& chain) {
    return std::ranges::find_if(chain, [](const Member& member) { return member.piece != nullptr; })
        ->piece->mapping.block_threads();
  }

  /// At most one chain keeps its schedule. The others must not slow it, or be slowed much themselves.
  std::optional<SharedLaunch> with_one_block_size(SharedLaunch launch) const {
    constexpr double few_registers = 64;
    constexpr double little_shared = 4 << 10;
    // A launch with a tail keeps the address of each tensor that it both reads and writes in two registers.
    constexpr int most_passed = 64;
    const std::vector<Kernel::Buffer> buffers = Parameters(launch, storage_).buffers;
    const auto is_passed = [](const Kernel::Buffer& buffer) { return buffer.read && buffer.written; };
    if (launch.chains.size() + launch.tail.size() > most_joined || buffers.size() > most_buffers(target_) ||
        (!launch.tail.empty() && std::ranges::count_if(buffers, is_passed) > most_passed) ||
        std::ranges::count_if(launch.chains, std::not_fn(is_small)) > 1)
      return {};
    const auto host = std::ranges::find_if_not(launch.chains, is_small);
    launch.threads = host != launch.chains.end()
                         ? threads_of(*host)
                         : std::min(256, static_cast<int>(std::bit_floor<unsigned>(device_.block_threads)));
    double registers = few_registers;
    double shared = little_shared;
    int resident = 1;
    for (const Member& member : host != launch.chains.end() ? *host : Chain()) {
      if (member.piece == nullptr) continue;
      registers = std::max(registers, member.piece->estimate.registers);
      shared = std::max(shared, member.piece->estimate.shared_bytes);
      resident = std::max(resident, member.piece->mapping.resident);
    }
    // Registers cost nothing while all blocks fit on the GPU at once.
    double all_threads = 0;
    for (const Chain& chain : launch.chains) all_threads += static_cast<double>(blocks_of(chain) * threads_of(chain));
    const double spare = std::min(device_.block_registers * (device_.units / all_threads), 2 * few_registers);
    registers = std::min(std::max(registers, spare), 0.8 * device_.block_registers / (launch.threads * resident));
    const auto refit = [&](Member& member, bool alone, double most_loss) {
      const double before = member.piece->estimate.cycles;
      member.piece = member.piece->refitted(device_, launch.threads, alone);
      return member.piece != nullptr && member.piece->estimate.cycles <= before + most_loss &&
             member.piece->estimate.shared_bytes <= shared &&
             (member.piece->estimate.registers <= registers ||
              (member.piece->kernel.rank() == 0 && host == launch.chains.end()));
    };
    std::int64_t blocks = 0;
    for (Chain& chain : launch.chains) {
      if (is_small(chain) && !refit(chain.front(), false, launch_cycles / 2)) return {};
      blocks += blocks_of(chain);
    }
    // Some compilers of OpenCL, such as PoCL's, get a barrier under a condition wrong.
    const auto has_barriers = [](const Chain& chain) {
      return chain.size() > 1 || chain[0].piece->estimate.shared_bytes > 0;
    };
    if (!target_.is_cuda() && launch.chains.size() > 1 && std::ranges::any_of(launch.chains, has_barriers)) return {};
    // OpenCL 1.2 has no way for a group to see what another has stored.
    if (blocks > INT32_MAX || (!launch.tail.empty() && blocks > 1 && !target_.is_cuda())) return {};
    const bool fits =
        std::ranges::all_of(launch.tail, [&](Member& member) { return refit(member, true, launch_cycles); });
    return fits ? std::optional(std::move(launch)) : std::nullopt;
  }

  const EntryPlan& plan_;
  const std::vector<Kernel>& kernels_;
  const std::vector<Code>& code_;
  const Target& target_;
  const runtime::DeviceInfo& device_;
  std::vector<Storage> storage_; ///< the plan's, and then partial results
  std::vector<Slot> slots_;
  std::size_t first_open_ = 0;
};

} // namespace

JoinedPlan join_launches(const EntryPlan& plan, const std::vector<Kernel>& kernels, const std::vector<Code>& code,
                         const Target& target) {
  return Joiner(plan, kernels, code, target).run();
}

} // namespace halograd::backend::gpu
