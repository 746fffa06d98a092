#pragma once

#include <filesystem>
#include <memory>

#include "backends/plan.h"
#include "backends/schedule.h"

struct sqlite3;

namespace halograd::tuning {

struct Measurement {
  backend::Schedule schedule;
  std::optional<double> seconds; ///< nothing if it failed
  std::string failure;
};

/// Every measurement, and the schedule chosen for each kernel, in one SQLite file. Each write is committed at
/// once, and several processes may share the file. Records belong to a kernel, a target, a number of threads,
/// a processor and a version of the lowering.
class Database {
public:
  enum class Mode : std::uint8_t { Read, Write };

  /// A file that does not exist reads as empty, and is made for writing.
  Database(std::filesystem::path path, backend::Target target, Mode mode);

  void record(const backend::Kernel& kernel, const Measurement& measurement);
  /// Oldest first. Those whose schedules are no longer legal are left out.
  std::vector<Measurement> measurements(const backend::Kernel& kernel) const;

  void choose(const backend::Kernel& kernel, const backend::Schedule& schedule, double seconds);
  std::optional<Measurement> choice(const backend::Kernel& kernel) const;
  /// For each kernel its chosen schedule, or else its default.
  std::vector<backend::Schedule> schedules(const backend::Plan& plan) const;

private:
  class Statement;

  std::vector<Measurement> select(const char* sql, const backend::Kernel& kernel) const;
  void execute(const char* sql) const;
  void check(int code) const;

  std::filesystem::path path_;
  backend::Target target_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

} // namespace halograd::tuning
