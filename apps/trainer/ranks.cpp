#include "apps/trainer/ranks.h"

#include <algorithm>

#include <fmt/core.h>

#include "halograd/error.h"

namespace halograd::trainer {

std::vector<std::int64_t> Ranks::all_gather(std::int64_t value) const {
  std::vector<std::int64_t> all(count(), value);
  const std::vector<int> sizes(all.size(), sizeof value);
  std::vector<int> offsets;
  for (int rank = 0; rank < count(); ++rank) offsets.push_back(rank * sizes.front());
  if (ranks_ != nullptr && ranks_->gather(ranks_->context, &value, all.data(), sizes.data(), offsets.data()) != 0)
    throw Error("an exchange with the other ranks failed");
  return all;
}

bool Ranks::any(bool holds) const {
  return ranks_ == nullptr ? holds : std::ranges::max(all_gather(holds ? 1 : 0)) > 0;
}

void Ranks::require_same(std::string_view what, std::int64_t value) const {
  const std::vector<std::int64_t> all = all_gather(value);
  const auto other = std::ranges::find_if(all, [&](std::int64_t one) { return one != all.front(); });
  if (other != all.end()) {
    throw Error(fmt::format("{} is {} for rank 0, and {} for rank {}; all ranks need the same files and flags", what,
                            all.front(), *other, other - all.begin()));
  }
}

} // namespace halograd::trainer
