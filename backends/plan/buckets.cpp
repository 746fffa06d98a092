#include <utility>

#include "backends/plan/passes.h"
#include "backends/plan/uses.h"

namespace halograd::backend {
namespace {

/// With more buckets the first all-reduce starts sooner, but each bucket costs the network's latency.
constexpr std::int64_t most_buckets = 16;
constexpr std::int64_t smallest_bucket_bytes = 64 << 10;

class Bucketer {
public:
  Bucketer(EntryPlan& plan, const std::vector<Kernel>& kernels) : plan_(plan), kernels_(kernels) {
    std::int64_t total = 0;
    for (const Action& action : plan.actions)
      total += action.kind == Action::Kind::Sum ? plan.storage[action.storage[0]].bytes : 0;
    full_bytes_ = std::max(total / most_buckets, smallest_bucket_bytes);
  }

  /// Places the actions that need no all-reduce's result, then the waits for those results. Returns the other actions.
  std::vector<Action> round(const std::vector<Action>& actions) {
    std::vector<Action> later;
    Uses waiting;
    for (auto first = actions.begin(), end = first; first != actions.end(); first = end) {
      end += first->extent(); // a loop stays together, and so does a fusion group
      while (end != actions.end() && first->fusion_group >= 0 && end->fusion_group == first->fusion_group) ++end;
      const Uses uses = uses_of(std::span(first, end), plan_, kernels_);
      const bool waits = waiting.conflicts(uses);
      if (waits || first->kind == Action::Kind::Sum) waiting.add(uses);
      if (!waits && first->kind == Action::Kind::Sum) {
        add(*first);
        continue;
      }
      std::vector<Action>& list = waits ? later : plan_.actions;
      list.insert(list.end(), first, end);
    }
    start();
    for (Action& end : std::exchange(ends_, {})) plan_.actions.push_back(std::move(end));
    return later;
  }

private:
  void add(const Action& sum) {
    results_.push_back(sum.storage[0]);
    terms_.push_back(sum.storage[1]);
    bytes_ += plan_.storage[sum.storage[0]].bytes;
    if (bytes_ >= full_bytes_) start();
  }

  void start() {
    if (terms_.empty()) return;
    for (std::vector<int>* list : {&terms_, &results_})
      list->insert(list->begin(), static_cast<int>(plan_.storage.size()));
    plan_.storage.push_back({.bytes = std::exchange(bytes_, 0)});
    plan_.actions.push_back({Action::Kind::StartSum, std::exchange(terms_, {})});
    ends_.push_back({Action::Kind::EndSum, std::exchange(results_, {})});
  }

  EntryPlan& plan_;
  const std::vector<Kernel>& kernels_;
  std::int64_t full_bytes_;
  std::vector<int> terms_; ///< of the bucket that is being filled
  std::vector<int> results_;
  std::int64_t bytes_ = 0;
  std::vector<Action> ends_;
};

} // namespace

void form_buckets(EntryPlan& plan, const std::vector<Kernel>& kernels) {
  Bucketer bucketer(plan, kernels);
  for (std::vector<Action> left = std::exchange(plan.actions, {}); !left.empty();) left = bucketer.round(left);
}

} // namespace halograd::backend
