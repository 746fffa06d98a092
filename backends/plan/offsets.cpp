#include <numeric>
#include <utility>

#include "backends/plan/passes.h"
#include "halograd/program_table.h"
#include "halograd/tensor.h"

namespace halograd::backend {
namespace {

/// A few variants, such as those for queries, keys and values, keep their constant offsets.
constexpr std::size_t most_variants = 4;

using Offsets = std::vector<std::int64_t>;

Offsets offsets_of(const Kernel& kernel) {
  Offsets all;
  for (const Kernel::Access& access : kernel.accesses) all.push_back(access.offset);
  return all;
}

/// Makes room for `count` values before all others.
void shift_values(Kernel& kernel, int count) {
  kernel.values.insert(kernel.values.begin(), count, {});
  for (Kernel::Value& value : kernel.values) {
    for (int& arg : value.args) arg += count;
  }
  for (Kernel::Access& access : kernel.accesses) {
    for (Kernel::Access::Indirect& term : access.indirect) term.value += count;
  }
  for (Kernel::Reduction& reduction : kernel.reductions) {
    reduction.value += count;
    if (reduction.guard >= 0) reduction.guard += count;
  }
  for (Kernel::Store& store : kernel.stores) store.value += count;
  if (kernel.unique) kernel.unique->guard += count;
}

/// Each access's offset is `least` plus a whole number of `unit`s. The unit is 0 if the offset is always the same.
struct Spacing {
  Offsets least;
  Offsets unit;

  explicit Spacing(const std::set<Offsets>& variants) : least(*variants.begin()), unit(least.size()) {
    for (const Offsets& offsets : variants) {
      for (std::size_t i = 0; i < least.size(); ++i) {
        unit[i] = std::gcd(unit[i], offsets[i] - least[i]);
        least[i] = std::min(least[i], offsets[i]);
      }
    }
  }
};

/// Moves the offsets that vary into a new last buffer, and returns that buffer's contents.
std::vector<std::int64_t> take_offsets(Kernel& kernel, const Spacing& spacing) {
  const auto count = static_cast<int>(spacing.unit.size() - std::ranges::count(spacing.unit, 0));
  shift_values(kernel, count);
  std::vector<std::int64_t> numbers;
  for (std::size_t i = 0; i < spacing.unit.size(); ++i) {
    if (spacing.unit[i] == 0) continue;
    const auto value = static_cast<int>(numbers.size());
    Kernel::Access& access = kernel.accesses[i];
    numbers.push_back((std::exchange(access.offset, spacing.least[i]) - spacing.least[i]) / spacing.unit[i]);
    access.indirect.push_back({value, spacing.unit[i]});
    kernel.values[value] = {.op = ir::Op::Read, .type = i64, .access = static_cast<int>(kernel.accesses.size())};
    kernel.accesses.push_back({static_cast<int>(kernel.buffers.size()), value, Offsets(kernel.rank())});
  }
  kernel.buffers.push_back({i64, count, true});
  return numbers;
}

} // namespace

void share_offset_kernels(EntryPlan& plan, std::vector<Kernel>& kernels,
                          std::map<std::string, ir::VariablePtr>& literals) {
  std::map<std::string, std::vector<Action*>> alike;
  for (Action& action : plan.actions) {
    if (action.kernel < 0 || action.launch >= 0) continue; // a group's addresses must stay known
    Kernel bare = kernels[action.kernel];
    if (action.fusion_group >= 0 &&
        bare.buffers.size() + bare.reductions.size() == HALOGRAD_MOST_PLACES_IN_FUSION_GROUP)
      continue;
    for (Kernel::Access& access : bare.accesses) access.offset = 0;
    alike[bare.identity()].push_back(&action);
  }
  for (const auto& [text, actions] : alike) {
    std::set<Offsets> variants;
    for (const Action* action : actions) variants.insert(offsets_of(kernels[action->kernel]));
    if (variants.size() <= most_variants) continue;
    const Spacing spacing(variants);
    for (Action* action : actions) {
      const std::vector<std::int64_t> numbers = take_offsets(kernels[action->kernel], spacing);
      const ir::VariablePtr literal =
          constant({numbers.size()}, i64, std::as_bytes(std::span(numbers))).node()->variable;
      action->storage.push_back(static_cast<int>(plan.storage.size()));
      plan.storage.push_back(
          {nullptr, literals.emplace(literal->name, literal).first->second, std::ssize(literal->data)});
    }
  }
}

} // namespace halograd::backend
