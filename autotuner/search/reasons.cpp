#include "autotuner/search/reasons.h"

#include <fmt/core.h>

namespace halograd::tuning {
namespace {

using backend::Schedule;

/// Says something of a derived field, if that is large enough to matter.
struct Observation {
  const char* field;
  double least;
  double scale;
  const char* sentence;
};

constexpr std::array observations = {
    Observation{"loop.packing", 0.05, 100, "Copying its factors into panels is about {:.0f}% of its work."},
    Observation{"loop.scattered", 0.05, 100, "Loading and storing lane by lane is about {:.0f}% of its work."},
    Observation{"loop.partials", 0.05, 100, "Storing and adding partial sums is about {:.0f}% of its work."},
    Observation{"loop.folds", 0.05, 100, "Adding up the lanes of its vectors is about {:.0f}% of its work."},
    Observation{"tile.live", 1.01, 100, "Its tile needs {:.0f}% of the registers, so some values go through memory."},
    Observation{"tile.ragged", 0.2, 100, "{:.0f}% of its results are in tiles that are not full."},
    Observation{"memory.l2_excess", 2, 1, "It fetches its data into the second-level cache {:.1f} times."},
    Observation{"rows.waiting", 0.5, 1, "It waits for rows of a table {:.1f} times as long as it computes."},
    Observation{"tasks.uneven", 1.3, 1, "Its largest task is {:.1f} times the mean."},
    Observation{"tasks.waiting", 0.1, 100, "Starting it is about {:.0f}% of its time."},
};

std::string change_text(double ratio) {
  return fmt::format("{:.1f}% {} time", 100 * std::abs(ratio - 1), ratio < 1 ? "less" : "more");
}

/// Such as "12% less time, give or take 3%".
std::string effect_text(const Guide::Prediction& other, const Guide::Prediction& usual) {
  return fmt::format("{}, give or take {:.1f}%", change_text(other.seconds / usual.seconds), 100 * other.spread);
}

void add_observations(std::vector<std::string>& reasons, const cost::Fields& derived, const backend::Kernel& kernel,
                      int threads) {
  if (const double used = cost::number_in(derived, "tile.lane_use").value_or(1); used < 0.9)
    reasons.push_back(fmt::format("Its vectors fill {:.0f}% of their lanes.", 100 * used));
  if (const double used = cost::number_in(derived, "tasks.threads").value_or(threads); used < threads && !kernel.serial)
    reasons.push_back(fmt::format("It runs on {:.0f} of the {} threads.", used, threads));
  for (const auto& [field, least, scale, sentence] : observations) {
    if (const double value = cost::number_in(derived, field).value_or(0); value >= least)
      reasons.push_back(fmt::format(fmt::runtime(sentence), scale * value));
  }
}

} // namespace

std::vector<std::string> reasons_for(const backend::Kernel& kernel, const Schedule& schedule, Guide& guide) {
  const Description& description = guide.description(kernel);
  const cost::Pool& pool = description.pool();
  const cost::Trial trial = description.trial({schedule});
  const Guide::Prediction own = guide.predict(kernel, schedule);
  const Limits limits = limits_of(kernel, guide.target(), pool.hardware);
  constexpr double few_points = 1024;
  std::vector<std::string> reasons;
  if (kernel.points(kernel.all_axes()) < few_points) {
    reasons.emplace_back("It has so little work that its time is mostly that of a call.");
  } else {
    reasons.push_back(fmt::format("That is {:.1f} times what its {} alone would take, at the machine's {} speed.",
                                  own.seconds / pool.roofline,
                                  limits.arithmetic > limits.memory ? "arithmetic" : "traffic with memory",
                                  cost::find(pool.hardware, "gflops") != nullptr ? "known" : "assumed"));
    add_observations(reasons, trial.derived, kernel, guide.target().threads);
  }

  if (schedule == description.usual()) {
    const Guide::Prediction best = guide.choose(kernel, {});
    reasons.push_back(
        best.schedule == schedule
            ? "This is the default schedule, and the model is not sure of a faster one."
            : fmt::format("This is the default schedule. The one that 'tune --trials 0' finds should take {}.",
                          effect_text(best, own)));
    return reasons;
  }
  reasons.push_back(fmt::format("Beside the default schedule it should take {}.",
                                effect_text(own, guide.predict(kernel, description.usual()))));
  cost::Fields slight;
  for (std::size_t i = 0; i < trial.schedule.size(); ++i) {
    const auto& [name, value] = trial.schedule[i];
    if (value == cost::Value(trial.defaults[i])) continue;
    Schedule undone = schedule;
    std::erase_if(undone, [&name = name](const backend::Decision& decision) { return decision.name == name; });
    const double ratio = own.seconds / guide.predict(kernel, description.space().closest(undone)).seconds;
    if (std::abs(ratio - 1) < 0.005)
      slight.push_back(trial.schedule[i]);
    else
      reasons.push_back(fmt::format("{} in place of {} should take {}.", cost::to_string({trial.schedule[i]}),
                                    trial.defaults[i], change_text(ratio)));
  }
  if (!slight.empty())
    reasons.push_back(fmt::format("It also has {}, which should matter little.", cost::to_string(slight)));
  return reasons;
}

} // namespace halograd::tuning
