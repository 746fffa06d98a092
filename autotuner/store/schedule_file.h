#pragma once

#include <map>

#include "autotuner/hardware/hardware.h"
#include "backends/plan/plan.h"
#include "backends/schedule/schedule.h"

namespace halograd::tuning {

/// One step's schedules for one or more machines, as sorted text that users commit. docs/reference/formats.md describes
/// it.
class ScheduleFile {
public:
  struct Found {
    std::vector<backend::Schedule> schedules; ///< for each kernel; its default where the file has none that fits
    std::vector<bool> matched;                ///< for each kernel, whether the file had one
    std::vector<std::string> mismatches;      ///< each kernel without a schedule, and each schedule without a kernel
  };

  ScheduleFile() = default;
  /// Errors name the file and the line.
  explicit ScheduleFile(const std::filesystem::path& path);

  /// The machine with that target and, unless they are 0, those threads. For "host", a file's only machine will do.
  std::optional<Hardware> machine(const std::string& target, int threads) const;
  /// The plan's decisions for that machine.
  backend::PlanSchedules plan_schedules(const backend::Target& target) const;
  /// `plan` must have all entry points, or the others' schedules seem to be left over.
  Found find(const backend::Plan& plan, const backend::Target& target) const;

  /// Puts back the lines that `set` has set aside, for the plan's kernels that have none.
  void revive(const backend::Plan& plan, const backend::Target& target);
  /// Replaces the schedules for this target and thread count. A replaced line that is not the default becomes a
  /// comment, unless `measured` says that a measurement chose its successor. Returns a message for each such line.
  std::vector<std::string> set(const Hardware& hardware, const backend::Plan& plan,
                               const std::vector<backend::Schedule>& schedules, const std::vector<bool>& measured);
  /// With all comments, each above the line that it was above.
  std::string text() const;

private:
  struct Line {
    std::string kernel; ///< its digest, or "plan" and the digest of what the plan's decisions are about
    backend::Schedule schedule;
    std::string comment;
    std::size_t number = 0;
    std::string above; ///< whole lines of comments

    std::string text() const;
  };
  struct Section {
    std::string description; ///< as the file has it
    Hardware hardware;
    int lowering;
    std::string above;
    std::map<std::string, Line> lines; ///< by the kernel's digest
    std::vector<Line> unused;          ///< those that have been set aside
  };

  /// The lines that hold a plan's decisions.
  static std::map<std::string, Line> lines_of(const std::vector<backend::PlanDecision>& decisions);
  Section& add_machine(const std::string& description);
  static Line parse_line(std::string_view text, std::size_t number);
  static void add_schedule(Section& section, Line line);
  /// False if the comment is not a line that was set aside.
  static bool add_unused(Section& section, std::string_view comment, std::size_t number, std::string& above);

  std::string head_; ///< the comments before the heading
  std::string tail_; ///< the comments after the last line
  std::string path_;
  std::map<std::pair<std::string, int>, Section> sections_; ///< by target and threads
};

} // namespace halograd::tuning
