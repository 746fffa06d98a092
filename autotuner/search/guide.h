#pragma once

#include <map>

#include "autotuner/hardware/hardware.h"
#include "autotuner/search/evolution.h"
#include "autotuner/store/description.h"
#include "costmodel/network/cost_model.h"

namespace halograd::tuning {

/// Whether the cost model may choose without a measurement. For a GPU, it must have been trained on halograd's own
/// records from that kind of device.
bool knows(const cost::CostModel& model, const backend::Target& target);

/// The cost model as a guide through kernels' schedule spaces on one machine. Kernels must outlive it.
class Guide {
public:
  struct Prediction {
    backend::Schedule schedule;
    double seconds;
  };

  Guide(cost::CostModel& model, Hardware hardware, std::uint64_t seed)
      : model_(model), hardware_(std::move(hardware)), random_(seed) {}
  Guide(const Guide&) = delete;
  Guide& operator=(const Guide&) = delete;

  /// Legal schedules, written decision by decision by the model's next-decision head.
  std::vector<backend::Schedule> write(const backend::Kernel& kernel, std::size_t count);

  /// The seconds that the kernel would take alone.
  double predict(const backend::Kernel& kernel, const backend::Schedule& schedule);

  /// Learns from what `evolution` has measured since the last call, and then claims up to `count` new schedules:
  /// promising ones that are unlike each other.
  std::vector<backend::Schedule> propose(const backend::Kernel& kernel, Evolution& evolution,
                                         const backend::Schedule& incumbent, std::size_t count);

  /// The schedule to use without further measuring: the default, unless a clear gain is expected. The `known`
  /// measurements decide that if they include the default's, and otherwise the cost model does. If neither can tell,
  /// the seconds are NaN.
  Prediction choose(const backend::Kernel& kernel, const std::vector<Measurement>& known);

private:
  struct Subject {
    Description description;
    cost::Pool measured;
  };

  Subject& subject(const backend::Kernel& kernel);
  /// Gives the model rows for decisions that it has never met, so that it can learn what they do.
  void introduce(const Description& description);
  void learn(Subject& subject, const std::vector<Measurement>& history);
  /// Evolves sampled schedules and `parents` by predicted time, with a penalty that grows with `caution`. The fastest
  /// come first.
  std::vector<Prediction> search(const backend::Kernel& kernel, std::vector<backend::Schedule> parents, int generations,
                                 double caution);

  cost::CostModel& model_;
  Hardware hardware_;
  std::mt19937_64 random_;
  std::map<const backend::Kernel*, Subject> subjects_;
  std::vector<const cost::Pool*> learned_;
};

/// Stores the guide's choice as the prediction for each kernel of an entry point that has no measured one.
/// Returns how many it had to stop short of.
int choose_unmeasured(const backend::Plan& plan, int entry, Guide& guide, Database& database,
                      const std::function<bool()>& must_stop);

} // namespace halograd::tuning
