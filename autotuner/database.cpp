#include "autotuner/database.h"

#include <fmt/core.h>

#include "autotuner/database_file.h"
#include "costmodel/fields_json.h"
#include "halograd/digest.h"
#include "halograd/error.h"

namespace halograd::tuning {

using backend::Kernel;

namespace {

constexpr const char* key_matches = "kernel = ? AND target = ? AND threads = ? AND processor = ? AND lowering = ?";

} // namespace

std::set<std::string> kernels_of(const backend::Plan& plan, int entry) {
  std::set<std::string> digests;
  for (const backend::Action& action : plan.entries.at(entry).actions) {
    if (action.kernel >= 0) digests.insert(digest(plan.kernels[action.kernel].text()));
  }
  return digests;
}

Database::Database(const std::filesystem::path& path, backend::Target target, Mode mode)
    : target_(std::move(target)), connection_(open_database(path, mode == Mode::Write)) {}

const Connection& Database::writer() const {
  if (!connection_) throw InternalError("the database was opened for reading");
  return *connection_;
}

/// A statement whose first five parameters are the kernel and what its records are filed under.
Statement Database::keyed(const std::string& sql, const std::string& kernel_digest) const {
  Statement statement(writer(), sql);
  statement.bind(kernel_digest).bind(target_.halide).bind(target_.threads).bind(target_.processor);
  statement.bind(backend::lowering_version);
  return statement;
}

void Database::record(const Kernel& kernel, std::span<const Measurement> measurements) {
  if (!target_.at_hand) throw InternalError("a timing would be filed under a machine that did not take it");
  writer().transaction([&] {
    const std::string name = add_kernel(writer(), kernel);
    for (const Measurement& measurement : measurements) {
      keyed("INSERT INTO measurements (kernel, target, threads, processor, lowering, schedule, seconds, failure, "
            "source, repeat) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            name)
          .bind(to_string(measurement.schedule))
          .bind(measurement.seconds)
          .bind(measurement.failure)
          .bind(measurement.source)
          .bind(measurement.repeat)
          .step();
      if (!measurement.seconds)
        keyed(fmt::format("DELETE FROM predictions WHERE {} AND schedule = ?", key_matches), name)
            .bind(to_string(measurement.schedule))
            .step();
    }
  });
}

void Database::set(const char* table, const Kernel& kernel, const backend::Schedule& schedule, double seconds) {
  keyed(fmt::format("INSERT OR REPLACE INTO {} VALUES (?, ?, ?, ?, ?, ?, ?)", table), digest(kernel.text()))
      .bind(to_string(schedule))
      .bind(std::optional(seconds))
      .step();
}

void Database::choose(const Kernel& kernel, const backend::Schedule& schedule, double seconds) {
  set("choices", kernel, schedule, seconds);
}

void Database::predict(const Kernel& kernel, const backend::Schedule& schedule, double seconds) {
  set("predictions", kernel, schedule, seconds);
}

std::vector<Measurement> Database::select(const char* sql, const Kernel& kernel) const {
  std::vector<Measurement> found;
  if (!connection_) return found;
  const backend::ScheduleSpace space(kernel, target_);
  Statement rows = keyed(fmt::format(fmt::runtime(sql), key_matches), digest(kernel.text()));
  while (rows.step()) {
    const auto schedule = space.restore(backend::parse_schedule(rows.text(0)));
    if (schedule) found.push_back({*schedule, rows.real(1), rows.text(2), rows.text(3), rows.real(4)});
  }
  return found;
}

std::vector<Measurement> Database::measurements(const Kernel& kernel) const {
  return select("SELECT schedule, seconds, failure, source, repeat FROM measurements WHERE {} ORDER BY rowid", kernel);
}

std::optional<Measurement> Database::choice(const Kernel& kernel) const {
  const std::vector<Measurement> found = select("SELECT schedule, seconds, '', '', NULL FROM choices WHERE {}", kernel);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::optional<Measurement> Database::prediction(const Kernel& kernel) const {
  const std::vector<Measurement> found =
      select("SELECT schedule, seconds, '', '', NULL FROM predictions WHERE {}", kernel);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::vector<backend::Schedule> Database::schedules(const backend::Plan& plan) const {
  std::vector<backend::Schedule> all;
  for (const Kernel& kernel : plan.kernels) {
    std::optional<Measurement> chosen = choice(kernel);
    if (!chosen) chosen = prediction(kernel);
    all.push_back(chosen ? chosen->schedule : default_schedule(kernel, target_));
  }
  return all;
}

void Database::note_tuning(const std::string& step, int entry, const std::set<std::string>& kernels) {
  writer().transaction([&] {
    for (const std::string& kernel : kernels)
      keyed("INSERT OR IGNORE INTO tunings VALUES (?, ?, ?, ?, ?, ?, ?)", kernel).bind(step).bind(entry).step();
  });
}

std::set<std::string> Database::tuned_kernels(const std::string& step, int entry) const {
  std::set<std::string> kernels;
  if (!connection_) return kernels;
  Statement rows(*connection_, R"(
    SELECT kernel FROM tunings WHERE target = ? AND threads = ? AND processor = ? AND step = ? AND entry = ?)");
  rows.bind(target_.halide).bind(target_.threads).bind(target_.processor).bind(step).bind(entry);
  while (rows.step()) kernels.insert(rows.text(0));
  return kernels;
}

std::vector<StoredChoice> Database::choices_for(const std::string& step) const {
  std::vector<StoredChoice> found;
  if (!connection_) return found;
  Statement rows(*connection_, R"(
    SELECT kernel, type, shape, target, threads, processor, lowering, ifnull(entry, -1)
    FROM choices LEFT JOIN kernels ON kernel = digest
                 LEFT JOIN tunings USING (kernel, target, threads, processor, lowering)
    WHERE step IS NULL OR step = ?)");
  for (rows.bind(step); rows.step();) {
    StoredChoice& one = found.emplace_back(StoredChoice{rows.text(0), rows.text(1), rows.text(2), rows.text(3),
                                                        rows.integer(4), rows.text(5), rows.integer(6)});
    one.is_for_this_machine =
        one.target == target_.halide && one.threads == target_.threads && one.processor == target_.processor;
    if (rows.integer(7) >= 0) one.entry = rows.integer(7);
  }
  return found;
}

void Database::describe_machine(const cost::Fields& hardware) {
  Statement(writer(), "INSERT OR REPLACE INTO machines VALUES (?, ?, ?, ?)")
      .bind(target_.halide)
      .bind(target_.threads)
      .bind(target_.processor)
      .bind(cost::fields_text(hardware))
      .step();
}

std::optional<cost::Fields> Database::machine() const {
  if (!connection_) return std::nullopt;
  Statement row(*connection_, "SELECT hardware FROM machines WHERE target = ? AND threads = ? AND processor = ?");
  if (!row.bind(target_.halide).bind(target_.threads).bind(target_.processor).step()) return std::nullopt;
  return cost::parse_fields(row.text(0));
}

std::optional<std::pair<std::string, cost::Fields>> Database::newest_machine() const {
  if (!connection_) return std::nullopt;
  Statement row(*connection_, R"(
    SELECT processor, hardware FROM measurements JOIN machines USING (target, threads, processor)
    WHERE target = ? ORDER BY measurements.rowid DESC LIMIT 1)");
  if (!row.bind(target_.halide).step()) return std::nullopt;
  return std::pair(row.text(0), cost::parse_fields(row.text(1)));
}

} // namespace halograd::tuning
