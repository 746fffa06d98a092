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

cost::Fields to_fields(const backend::Schedule& schedule);
/// Throws an Error unless every value is a whole number.
backend::Schedule to_schedule(const cost::Fields& fields);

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

private:
  backend::ScheduleSpace space_;
  cost::Pool pool_;
};

/// Reads record files. Halograd's own records get their whole task, their defaults and their derived fields from
/// the kernel's text, so that files stay small and do not age when those change.
std::vector<cost::Pool> load_records(const std::vector<std::string>& paths, cost::Timings timings);

} // namespace halograd::tuning
