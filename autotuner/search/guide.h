#pragma once

#include <cmath>
#include <map>

#include "autotuner/hardware/hardware.h"
#include "autotuner/search/belief.h"
#include "autotuner/search/evolution.h"
#include "autotuner/store/description.h"
#include "costmodel/network/cost_model.h"

namespace halograd::tuning {

/// Whether the cost model may choose without a measurement. For a GPU, it must have been trained on halograd's
/// schedules for that kind of device.
bool knows(const cost::CostModel& model, const backend::Target& target);

/// The cost model as a guide through the decisions of kernels and plans on one machine. Kernels must outlive it.
class Guide {
public:
  struct Prediction {
    backend::Schedule schedule;
    double seconds;
    double spread = 0;  ///< as in `cost::Forecast`. It is 0 for the default
    double latency = 0; ///< the seconds that waking other threads may add, if the default wakes none

    /// The quartiles of its time, since the model's errors have a Laplace distribution.
    double upper_quartile() const { return seconds * std::exp2(spread) + latency; }
    double lower_quartile() const { return seconds * std::exp2(-std::min(spread, most_hopeful_spread)); }
  };

  Guide(cost::CostModel& model, Hardware hardware, std::uint64_t seed)
      : model_(model), hardware_(std::move(hardware)), random_(seed) {}
  Guide(const Guide&) = delete;
  Guide& operator=(const Guide&) = delete;

  const backend::Target& target() const { return hardware_.target; }
  const Description& description(const backend::Kernel& kernel) { return subject(kernel).description; }

  /// Legal schedules, written decision by decision by the model's next-decision head.
  std::vector<backend::Schedule> write(const backend::Kernel& kernel, std::size_t count);

  Prediction predict(const backend::Kernel& kernel, const backend::Schedule& schedule);
  /// For a value of one of the plan's decisions. Its seconds are a multiple of those with the preferred value.
  Prediction predict(const backend::PlanDecision& decision, std::int64_t value);

  /// Claims up to `count` new schedules: those that are expected to improve most on what `evolution` has measured.
  std::vector<backend::Schedule> propose(const backend::Kernel& kernel, Evolution& evolution,
                                         const backend::Schedule& incumbent, std::size_t count);

  /// The schedule to use without further measuring: the one with the least upper quartile, which may be the default.
  /// The `known` measurements decide that if they include the default's, and otherwise the cost model does. If neither
  /// can tell, the seconds are NaN. It searches longer for a kernel with a larger `share` of its step's time.
  Prediction choose(const backend::Kernel& kernel, const std::vector<Measurement>& known, double share = 1);

private:
  struct Scored : Prediction {
    cost::Trial decisions; ///< without derived fields
  };
  struct Subject {
    Description description;
    std::map<std::string, Scored> scored; ///< by schedule
  };
  using Outlook = double (Prediction::*)() const;

  Subject& subject(const backend::Kernel& kernel);
  void score(Subject& subject, const std::vector<backend::Schedule>& schedules);
  /// Up to `count` of the scored schedules, the fastest first.
  static std::vector<const Scored*> fastest(const Subject& subject, Outlook outlook, std::size_t count);
  /// Scores schedules that the model writes, and then evolves the fastest.
  void search(const backend::Kernel& kernel, Outlook outlook, int generations);
  /// Scores one generation of the parents' children. The first parents have most.
  void breed(Subject& subject, const std::vector<backend::Schedule>& parents);

  cost::CostModel& model_;
  Hardware hardware_;
  std::mt19937_64 random_;
  std::map<const backend::Kernel*, Subject> subjects_;
};

} // namespace halograd::tuning
