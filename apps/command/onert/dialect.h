#pragma once

// Given raw files, `train` behaves and prints as onert_train does, for the scripts that read its output.

#include "apps/command/source.h"
#include "apps/trainer/trainer.h"

namespace halograd::command::onert {

/// The time and memory of loading, preparing and training.
class Phases {
public:
  Phases();
  /// Ends the phase that began when the last one ended.
  void end(const char* name);
  /// Ends an epoch of the phase that is under way.
  void end_epoch(std::int64_t number);

  std::string text(bool with_memory) const;
  nlohmann::json to_json() const;

private:
  struct Phase {
    const char* name;
    double seconds;
    std::int64_t resident_kb;
    std::int64_t peak_kb;
  };

  std::vector<Phase> phases_;
  std::vector<std::pair<std::int64_t, double>> epochs_;
  double start_;
  double epoch_start_;
};

/// Everything in which `train` differs when it imitates onert_train.
struct Dialect {
  bool is_onert; ///< otherwise it is halograd's own

  std::int64_t default_epochs() const { return is_onert ? onert::default_epochs : 1; }
  /// The number of examples is cut to a multiple of this.
  std::int64_t granularity(std::int64_t batch_size) const { return is_onert ? batch_size : 1; }
  void adjust(trainer::Options& options, const Source& source) const;

  /// Where the heading and the epochs are printed, unless standard output is for JSON.
  std::FILE* stream() const { return is_onert ? stdout : stderr; }
  std::string heading(const std::string& path, const Settings& settings) const;
  std::string epoch_text(const trainer::EpochReport& report, const Source& source) const;
  std::string closing(const trainer::Summary& summary, const Phases& phases, bool with_memory) const;
};

} // namespace halograd::command::onert
