#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "costmodel/evaluation/evaluation.h"
#include "support/digest.h"

namespace halograd::cost {
namespace {

using Test = std::function<bool(const Pool&)>;

/// Equal for hardware that a split keeps on one side.
using MachineKey = std::string (*)(const Fields&);

std::string configuration(const Fields& hardware) { return to_string(sorted(lasting_part(hardware))); }

/// Whatever the instruction set and the threads. Virtual machines give one name to processors whose caches differ.
std::string processor(const Fields& hardware) {
  Fields own = hardware;
  std::erase_if(own, [](const Field& field) { return field.name != "name" && !field.name.ends_with("_kib"); });
  return to_string(sorted(own));
}

bool is_unguided(const Trial& trial) {
  return trial.source != "model" && trial.source != "exploration" && trial.source != simulated;
}

bool can_test(const Pool& pool) {
  return static_cast<std::size_t>(std::ranges::count_if(pool.trials, is_unguided)) >= least_test_pool &&
         std::ranges::any_of(pool.trials, [](const Trial& trial) { return trial.seconds && is_unguided(trial); });
}

/// The shapes to test on: those with a large pool. If they are more than a quarter of all, their digests choose among
/// them.
std::set<std::string> test_shapes(const std::vector<Pool>& pools) {
  std::set<std::string> all;
  std::set<std::pair<std::uint64_t, std::string>> large;
  for (const Pool& pool : pools) {
    all.insert(pool.shape);
    if (can_test(pool)) large.emplace(digest64(pool.shape), pool.shape);
  }
  std::set<std::string> chosen;
  for (const auto& [order, shape] : large) {
    if (4 * chosen.size() < all.size()) chosen.insert(shape);
  }
  return chosen;
}

/// The machine to hold out. Among those with enough test pools for a steady figure, it is the one with the fewest
/// records, so that most are left to train on.
const Fields* rarest_hardware(const std::vector<Pool>& pools, const Test& is_test, MachineKey key) {
  constexpr int enough_pools = 8;
  std::map<std::string, std::size_t> records;
  std::map<std::string, int> tests;
  for (const Pool& pool : pools) {
    records[key(pool.hardware)] += pool.trials.size();
    tests[key(pool.hardware)] += is_test(pool) && can_test(pool) ? 1 : 0;
  }
  const auto rank = [&](const Fields& hardware) {
    return std::pair(tests[key(hardware)] < enough_pools, records[key(hardware)]);
  };
  const Fields* rarest = nullptr;
  for (const Pool& pool : pools) {
    if (is_test(pool) && can_test(pool) && (rarest == nullptr || rank(pool.hardware) < rank(*rarest)))
      rarest = &pool.hardware;
  }
  return rarest;
}

} // namespace

std::vector<Split> make_splits(const std::vector<Pool>& pools) {
  std::vector<Split> splits;
  const auto add = [&](Split split, const Test& trains, const Test& tests) {
    for (std::size_t i = 0; i < pools.size(); ++i) {
      if (trains(pools[i])) split.training.push_back(i);
      if (tests(pools[i]) && can_test(pools[i])) split.test.push_back(i);
    }
    if (!split.training.empty() && !split.test.empty()) splits.push_back(std::move(split));
  };
  const std::set<std::string> shapes = test_shapes(pools);
  const Test is_held = [&](const Pool& pool) { return shapes.contains(pool.shape); };
  add({"shapes", "unseen shapes"}, std::not_fn(is_held), is_held);
  for (const std::string type : {"convolution", "attention"}) {
    const Test is_type = [&](const Pool& pool) { return word_in(pool.task, "type") == type; };
    add({type, fmt::format("an unseen type: {}", type)}, std::not_fn(is_type), is_type);
  }
  for (const auto& [name, key] : {std::pair("configuration", &configuration), {"processor", &processor}}) {
    const Fields* hardware = rarest_hardware(pools, is_held, key);
    if (hardware == nullptr) continue;
    const Test is_there = [key = key, held = key(*hardware)](const Pool& pool) { return key(pool.hardware) == held; };
    add(
        {.name = name,
         .held_out = fmt::format("unseen shapes on an unseen {}: {}", name, key(*hardware)),
         .is_of_hardware = true},
        [&](const Pool& pool) { return !is_held(pool) && !is_there(pool); },
        [&](const Pool& pool) { return is_held(pool) && is_there(pool); });
  }
  return splits;
}

Pool as_test(Pool pool) {
  std::erase_if(pool.trials, std::not_fn(is_unguided));
  return pool;
}

} // namespace halograd::cost
