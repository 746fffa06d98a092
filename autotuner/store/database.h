#pragma once

#include <filesystem>
#include <set>
#include <span>

#include "autotuner/hardware/hardware.h"
#include "backends/link/schedule_space.h"
#include "backends/plan/plan.h"
#include "costmodel/records/records.h"

namespace SQLite {
class Database;
}

namespace halograd::tuning {

struct Measurement {
  backend::Schedule schedule;
  std::optional<double> seconds; ///< nothing if it failed
  std::string failure;
  std::string source;           ///< what proposed it, as in `cost::Trial`
  std::optional<double> repeat; ///< a second, independent timing
};

/// One of a plan's decisions, timed against the value that it had before.
struct PlanTrial {
  backend::Subject subject;
  backend::Decision decision;
  std::int64_t value_before;
  double seconds = 0; ///< of the kernels that differ
  double seconds_before = 0;
  bool is_kept = false;
  std::int64_t preferred = 0;
};

/// A measured choice as it is filed, whether or not it applies.
struct StoredChoice {
  std::string kernel; ///< its digest
  std::string type;
  std::string shape;
  std::string target;
  int threads;
  std::string processor;
  int lowering;
  bool is_for_this_machine; ///< the target, threads and processor are those that the database was opened for
  std::optional<int> entry; ///< the step's entry point that it was made for; nothing if no step is known for it
};

/// The digests of the kernels that an entry point runs.
std::set<std::string> kernels_of(const backend::Plan& plan, int entry);

/// Every measurement, and the schedule chosen for each kernel, in one SQLite file. Each write is committed at
/// once, and several processes may share the file. Records belong to a kernel, a target, a number of threads,
/// a processor and a version of the lowering.
class Database {
public:
  enum class Mode : std::uint8_t { Read, Write };

  /// A file that does not exist reads as empty, and is made for writing.
  Database(const std::filesystem::path& path, backend::Target target, Mode mode);

  /// Stores the measurements in one transaction. They must be from this machine. If the kernel's predicted schedule
  /// is among those that failed, the prediction is deleted.
  void record(const backend::Kernel& kernel, std::span<const Measurement> measurements);
  void record(const backend::Kernel& kernel, const Measurement& measurement) { record(kernel, {&measurement, 1}); }
  /// Oldest first. Those whose schedules are no longer legal are left out.
  std::vector<Measurement> measurements(const backend::Kernel& kernel) const;

  /// The schedule that measurement chose.
  void choose(const backend::Kernel& kernel, const backend::Schedule& schedule, double seconds) {
    set("choices", kernel, schedule, seconds);
  }
  std::optional<Measurement> choice(const backend::Kernel& kernel) const { return get("choices", kernel); }
  /// The schedule that the cost model chose, with its predicted time.
  void predict(const backend::Kernel& kernel, const backend::Schedule& schedule, double seconds) {
    set("predictions", kernel, schedule, seconds);
  }
  std::optional<Measurement> prediction(const backend::Kernel& kernel) const { return get("predictions", kernel); }
  /// For each kernel its choice, or else its prediction, or else its default.
  std::vector<backend::Schedule> schedules(const backend::Plan& plan) const;

  void record(const PlanTrial& trial, bool is_kept);
  /// All of this machine's, oldest first.
  std::vector<PlanTrial> plan_trials() const;
  /// A value of one of the plan's decisions that the cost model chose.
  void predict(const backend::Subject& subject, const backend::Decision& decision);
  /// Of each decision, the last value that was kept, or else the predicted one.
  backend::PlanSchedules plan_schedules() const;

  /// Notes that a step's entry point is tuned with these kernels, so that its choices can be named once they change.
  void note_tuning(const std::string& step, int entry, const std::set<std::string>& kernels);
  /// The digests of all kernels that `note_tuning` has noted for that entry point on this machine.
  std::set<std::string> tuned_kernels(const std::string& step, int entry) const;
  /// For any machine: the choices that were made for this step, and those for which no step is known.
  std::vector<StoredChoice> choices_for(const std::string& step) const;

  const backend::Target& target() const { return target_; }

  /// The hardware tokens of the machine that takes this target's timings.
  void describe_machine(const cost::Fields& hardware);
  std::optional<cost::Fields> machine() const;
  /// The processor that took the last timing for this target, whichever that is, and its tokens.
  std::optional<std::pair<std::string, cost::Fields>> newest_machine() const;

private:
  /// What records are filed under, and then `more`.
  auto key(const std::string& kernel_digest, const auto&... more) const {
    return std::tuple(kernel_digest, target_.halide, target_.threads, target_.processor, backend::lowering_version,
                      more...);
  }
  void set(const char* table, const backend::Kernel& kernel, const backend::Schedule& schedule, double seconds);
  std::optional<Measurement> get(const char* table, const backend::Kernel& kernel) const;
  std::vector<Measurement> select(const std::string& sql, const backend::Kernel& kernel) const;

  backend::Target target_;
  std::shared_ptr<SQLite::Database> file_;
};

/// Measured choices of one step that do not apply to its plan, for one reason.
struct UnusedChoices {
  std::string reason;               ///< such as "they were measured with another lowering"
  std::vector<std::string> kernels; ///< each one's type, shape and the start of its digest
};

/// What the database holds for this step, and `plan` cannot use. `whole_plan` makes the plan with all entry points.
std::vector<UnusedChoices> unused_choices(const Database& database, const backend::Plan& plan,
                                          const std::function<backend::Plan()>& whole_plan);

/// Probes the target and stores its tokens, unless the database has them.
void ensure_machine(Database& database, const backend::Target& target);

/// `hardware` with the processor string that this database files it under: see `distinct_processor`.
Hardware as_filed_in(const std::filesystem::path& database, Hardware hardware);

/// For a GPU target on a machine without a GPU: the one that the database last had results from, if any.
std::optional<Hardware> remembered_gpu(const std::filesystem::path& database, const backend::Target& target);

} // namespace halograd::tuning
