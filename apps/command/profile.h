#pragma once

// Where a step's time goes, and how far each kernel is from the machine's limits.

#include <numeric>

#include "apps/command/session.h"

namespace halograd::command {

struct Profile {
  /// One of the plan's actions.
  struct Row {
    int kernel; ///< -1 for a check, a copy, a zeroing or a loop
    std::string type;
    std::string shape;
    std::string tensors;
    double seconds;
    bool is_in_blocks = false; ///< of a fusion group
    double flops;              ///< these two for the counts that the data gives
    double bytes;
  };

  std::vector<Row> rows;
  double peak_flops = NAN; ///< a second. Both are NaN if a device does not state them
  double peak_bytes = NAN;

  /// The sum of a figure over the rows.
  double total(const std::function<double(const Row&)>& figure) const {
    return std::transform_reduce(rows.begin(), rows.end(), 0.0, std::plus(), figure);
  }
  double seconds() const { return total(&Row::seconds); }
  /// The least time that either limit allows.
  double roofline_of(const Row& row) const { return std::max(row.flops / peak_flops, row.bytes / peak_bytes); }
  double roofline() const { return total(std::bind_front(&Profile::roofline_of, this)); }
  bool is_bound_by_memory(const Row& row) const { return row.bytes / peak_bytes > row.flops / peak_flops; }
};

/// Times each action inside real steps for `budget` seconds, and probes the machine's limits.
Profile take_profile(const Session& session, const std::vector<backend::Schedule>& schedules, const std::string& entry,
                     const tuning::Database& database, double budget);

/// For Perfetto and chrome://tracing: the actions' median times, end to end.
std::string chrome_trace(const Profile& profile, const std::string& title);

/// One page with no scripts and no links.
std::string html_report(const Profile& profile, const std::string& title, const backend::Plan& plan, int entry,
                        const std::vector<backend::Schedule>& schedules, const std::vector<backend::Code>& code,
                        const tuning::Database& database);

/// The kernel's shape, after its number of slices if it runs once for each.
std::string shape_text(const backend::Kernel& kernel, const backend::Action& action);

} // namespace halograd::command
