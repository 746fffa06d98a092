#pragma once

// Kernels and schedules in the cost model's terms.

#include "autotuner/store/database.h"

namespace halograd::tuning {

/// What one of halograd's own records says about where it comes from.
struct Origin {
  std::string kernel; ///< its text
  std::string target;
  int threads;
  std::string processor;
  int lowering;

  cost::Fields fields() const;
  /// Throws an Error that names what is missing.
  static Origin from(const cost::Fields& fields);
};

/// Equal for kernels of one kind and size, whatever is fused into them.
std::string shape_of(const backend::Kernel& kernel);
/// A kernel's kind and extents, as record files show them.
cost::Fields task_summary(const backend::Kernel& kernel);

/// The least seconds that the machine's arithmetic allows a kernel, and that its memory does.
struct Limits {
  double arithmetic;
  double memory;
};
Limits limits_of(const backend::Kernel& kernel, const backend::Target& target, const cost::Fields& hardware);
/// The larger of those, and the time of a call.
double roofline_seconds(const backend::Kernel& kernel, const backend::Target& target, const cost::Fields& hardware);

/// What the trials of a plan's subject are held out by, as a kernel's are by `shape_of`.
inline std::string shape_of_subject(const std::string& digest) { return "plan " + digest; }
/// One of a plan's decisions as a task.
cost::Fields plan_task(const backend::Subject& subject, const std::string& decision, std::int64_t preferred);

cost::Fields to_fields(const backend::Schedule& schedule);
/// Throws an Error unless every value is a whole number.
backend::Schedule to_schedule(const cost::Fields& fields);

/// A value of one of a plan's decisions as a trial.
cost::Trial plan_trial(const std::string& decision, std::int64_t value, std::int64_t preferred);

/// Adds a decision to a trial, unless there was nothing to decide: that would only make the sentence longer.
void add_decision(cost::Trial& trial, const backend::Choice& choice, std::int64_t value);

/// Turns one kernel's schedules on one machine into the cost model's input. The kernel and the target must outlive it.
class Description {
public:
  Description(const backend::Kernel& kernel, const backend::Target& target, const cost::Fields& hardware);

  const backend::ScheduleSpace& space() const { return space_; }
  /// The machine and the kernel, with no trials yet.
  const cost::Pool& pool() const { return pool_; }
  cost::Trial trial(const Measurement& measurement) const;
  /// Gives a trial the derived fields of a schedule with these traits.
  void derive(cost::Trial& trial, const backend::Traits& traits) const;
  const backend::Schedule& usual() const { return usual_; }

private:
  backend::ScheduleSpace space_;
  cost::Pool pool_;
  backend::Schedule usual_; ///< the default
  backend::Traits usual_traits_;
};

} // namespace halograd::tuning
