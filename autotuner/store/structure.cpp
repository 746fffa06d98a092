#include "autotuner/store/structure.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "backends/kernel/traits.h"

namespace halograd::tuning {
namespace {

using backend::Kernel;
using cost::Fields;

/// Tokens by their weight, the heaviest first.
using RankedTokens = std::multimap<double, Fields, std::greater<>>;

std::string role_of(const Kernel& kernel, int buffer) {
  const auto reads = [&](const std::vector<int>& values) {
    return std::ranges::any_of(values, [&](int id) {
      const int access = kernel.values[id].access;
      return access >= 0 && kernel.accesses[access].buffer == buffer;
    });
  };
  if (kernel.buffers[buffer].written) return kernel.buffers[buffer].read ? "update" : "store";
  if (!reads(kernel.inner_values())) return "outer";
  return reads(kernel.needed_for(kernel.factors(), false)) ? "factor" : "inner";
}

RankedTokens access_tokens(const Kernel& kernel) {
  constexpr std::size_t most_fields = 12;
  constexpr int described_axes = 10;
  RankedTokens tokens;
  for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
    const auto access = std::ranges::find(kernel.accesses, buffer, &Kernel::Access::buffer);
    if (access == kernel.accesses.end() || kernel.axes_of(*access) == 0) continue;
    const Kernel::Buffer& own = kernel.buffers[buffer];
    const double bytes = std::min(kernel.points(kernel.axes_of(*access)), static_cast<double>(own.elements)) *
                         static_cast<double>(size_of(own.type));
    Fields fields = {
        {"access.role", role_of(kernel, buffer)},
        {"access.type", std::string(to_string(own.type))},
        {"access.bytes", bytes},
        {"access.count", static_cast<double>(std::ranges::count(kernel.accesses, buffer, &Kernel::Access::buffer))}};
    if (kernel.indirect_axes(*access) != 0) fields.push_back({"access.indirect", 1.0});
    const std::vector<std::int64_t> steps = step_lengths(kernel, *access);
    for (int axis = 0; axis < std::min(kernel.rank(), described_axes) && fields.size() < most_fields; ++axis) {
      if (steps[axis] != 0) fields.push_back({fmt::format("access.stride{}", axis), static_cast<double>(steps[axis])});
    }
    tokens.emplace(bytes, std::move(fields));
  }
  return tokens;
}

RankedTokens operation_tokens(const Kernel& kernel) {
  struct Use {
    double inner = 0; ///< how many there are in the reduction
    double outer = 0;
    double cost = 1;
    double work = 0;
  };
  std::map<std::pair<std::string_view, DType>, Use> uses;
  for (const auto& [values, count] :
       {std::pair(kernel.inner_values(), &Use::inner), {kernel.outer_values(), &Use::outer}}) {
    for (const int id : values) {
      const Kernel::Value& value = kernel.values[id];
      if (value.args.empty() || value.access >= 0 || value.axes == 0) continue;
      Use& use = uses[{ir::info(value.op).name, value.type}];
      ++(use.*count);
      use.cost = ir::info(value.op).cost;
      use.work += use.cost * kernel.points(value.axes);
    }
  }
  for (const Kernel::Reduction& reduction : kernel.reductions) {
    Use& use = uses[{to_string(reduction.reducer), kernel.values[reduction.value].type}];
    ++use.inner;
    use.work += kernel.points(kernel.all_axes());
  }
  RankedTokens tokens;
  for (const auto& [kind, use] : uses) {
    tokens.emplace(use.work, Fields{{"op.name", std::string(kind.first)},
                                    {"op.type", std::string(to_string(kind.second))},
                                    {"op.cost", use.cost},
                                    {"op.inner", use.inner},
                                    {"op.outer", use.outer}});
  }
  return tokens;
}

} // namespace

std::vector<Fields> structure_of(const Kernel& kernel) {
  std::vector<Fields> all;
  for (const RankedTokens& tokens : {access_tokens(kernel), operation_tokens(kernel)}) {
    auto token = tokens.begin();
    for (std::size_t i = 0; i < std::min(tokens.size(), cost::most_structure_tokens / 2); ++i)
      all.push_back(token++->second);
  }
  return all;
}

} // namespace halograd::tuning
