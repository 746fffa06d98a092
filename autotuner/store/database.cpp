#include "autotuner/store/database.h"

#include <cmath>

#include <fmt/core.h>

#include "autotuner/store/database_file.h"
#include "autotuner/store/description.h"
#include "costmodel/records/fields_json.h"
#include "halograd/error.h"
#include "support/digest.h"

namespace halograd::tuning {

using backend::Kernel;
using SQLite::Statement;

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
    : target_(std::move(target)), file_(open_database(path, mode == Mode::Write)) {}

void Database::record(const Kernel& kernel, std::span<const Measurement> measurements) {
  if (!target_.at_hand) throw InternalError("a timing would be filed under a machine that did not take it");
  transaction(*file_, [&] {
    const std::string name = add_kernel(*file_, kernel);
    for (const Measurement& one : measurements) {
      const std::string schedule = to_string(one.schedule);
      query(*file_, insert_measurement,
            key(name, schedule, one.seconds.value_or(NAN), one.failure, one.source, one.repeat.value_or(NAN)));
      if (!one.seconds)
        query(*file_, fmt::format("DELETE FROM predictions WHERE {} AND schedule = ?", key_matches),
              key(name, schedule));
    }
  });
}

void Database::set(const char* table, const Kernel& kernel, const backend::Schedule& schedule, double seconds) {
  query(*file_, fmt::format("INSERT OR REPLACE INTO {} VALUES (?, ?, ?, ?, ?, ?, ?)", table),
        key(digest(kernel.text()), to_string(schedule), seconds));
}

std::vector<Measurement> Database::select(const std::string& sql, const Kernel& kernel) const {
  std::vector<Measurement> found;
  std::optional<backend::ScheduleSpace> space; // making one takes time, and most kernels have no rows
  query(*file_, sql, key(digest(kernel.text())), [&](Statement& row) {
    if (!space) space.emplace(kernel, target_);
    if (const auto schedule = space->restore(backend::parse_schedule(row.getColumn(0)))) {
      found.push_back(
          {*schedule, number_in(row.getColumn(1)), row.getColumn(2), row.getColumn(3), number_in(row.getColumn(4))});
    }
  });
  return found;
}

std::vector<Measurement> Database::measurements(const Kernel& kernel) const {
  return select(
      fmt::format("SELECT schedule, seconds, failure, source, repeat FROM measurements WHERE {} ORDER BY rowid",
                  key_matches),
      kernel);
}

std::optional<Measurement> Database::get(const char* table, const Kernel& kernel) const {
  const std::vector<Measurement> found =
      select(fmt::format("SELECT schedule, seconds, '', '', NULL FROM {} WHERE {}", table, key_matches), kernel);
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

void Database::record(const PlanTrial& trial, bool is_kept) {
  query(*file_, "INSERT INTO plan_trials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, CURRENT_TIMESTAMP, ?)",
        key(trial.subject.digest, trial.subject.description, trial.decision.name, trial.decision.value, trial.seconds,
            trial.value_before, trial.seconds_before, is_kept ? 1 : 0,
            cost::fields_text(plan_task(trial.subject, trial.decision.name, trial.preferred))));
}

void Database::predict(const backend::Subject& subject, const backend::Decision& decision) {
  query(*file_, "INSERT OR REPLACE INTO plan_predictions VALUES (?, ?, ?, ?, ?, ?, ?)",
        key(subject.digest, decision.name, decision.value));
}

std::vector<PlanTrial> Database::plan_trials() const {
  constexpr const char* sql = R"(
    SELECT subject, description, decision, value, value_before, seconds, seconds_before, is_kept FROM plan_trials
    WHERE target = ? AND threads = ? AND processor = ? AND lowering = ? ORDER BY rowid)";
  std::vector<PlanTrial> found;
  query(*file_, sql, std::tie(target_.halide, target_.threads, target_.processor, backend::lowering_version),
        [&](Statement& row) {
          found.push_back({{row.getColumn(0), row.getColumn(1)},
                           {row.getColumn(2), row.getColumn(3).getInt64()},
                           row.getColumn(4).getInt64(),
                           row.getColumn(5),
                           row.getColumn(6),
                           row.getColumn(7).getInt() != 0});
        });
  return found;
}

backend::PlanSchedules Database::plan_schedules() const {
  constexpr const char* sql = R"(
    SELECT subject, decision, value FROM plan_predictions
    WHERE target = ? AND threads = ? AND processor = ? AND lowering = ?)";
  backend::PlanSchedules schedules;
  query(*file_, sql, std::tie(target_.halide, target_.threads, target_.processor, backend::lowering_version),
        [&](Statement& row) {
          backend::set_decision(schedules[row.getColumn(0)], {row.getColumn(1), row.getColumn(2).getInt64()});
        });
  for (const PlanTrial& trial : plan_trials()) {
    if (trial.is_kept) backend::set_decision(schedules[trial.subject.digest], trial.decision);
  }
  return schedules;
}

void Database::note_tuning(const std::string& step, int entry, const std::set<std::string>& kernels) {
  transaction(*file_, [&] {
    for (const std::string& kernel : kernels)
      query(*file_, "INSERT OR IGNORE INTO tunings VALUES (?, ?, ?, ?, ?, ?, ?)", key(kernel, step, entry));
  });
}

std::set<std::string> Database::tuned_kernels(const std::string& step, int entry) const {
  std::set<std::string> kernels;
  query(*file_,
        "SELECT kernel FROM tunings WHERE target = ? AND threads = ? AND processor = ? AND step = ? AND entry = ?",
        std::tie(target_.halide, target_.threads, target_.processor, step, entry),
        [&](Statement& row) { kernels.insert(row.getColumn(0).getString()); });
  return kernels;
}

std::vector<StoredChoice> Database::choices_for(const std::string& step) const {
  constexpr const char* sql = R"(
    SELECT kernel, type, shape, target, threads, processor, lowering, entry
    FROM choices LEFT JOIN kernels ON kernel = digest
                 LEFT JOIN tunings USING (kernel, target, threads, processor, lowering)
    WHERE step IS NULL OR step = ?)";
  std::vector<StoredChoice> found;
  query(*file_, sql, std::tie(step), [&](Statement& row) {
    StoredChoice& one = found.emplace_back(row.getColumns<StoredChoice, 7>());
    one.is_for_this_machine =
        one.target == target_.halide && one.threads == target_.threads && one.processor == target_.processor;
    if (!row.isColumnNull(7)) one.entry = row.getColumn(7).getInt();
  });
  return found;
}

void Database::describe_machine(const cost::Fields& hardware) {
  query(*file_, "INSERT OR REPLACE INTO machines VALUES (?, ?, ?, ?)",
        std::tuple(target_.halide, target_.threads, target_.processor, cost::fields_text(hardware)));
}

std::optional<cost::Fields> Database::machine() const {
  std::optional<cost::Fields> found;
  query(*file_, "SELECT hardware FROM machines WHERE target = ? AND threads = ? AND processor = ?",
        std::tie(target_.halide, target_.threads, target_.processor),
        [&](Statement& row) { found = cost::parse_fields(row.getColumn(0).getString()); });
  return found;
}

std::optional<std::pair<std::string, cost::Fields>> Database::newest_machine() const {
  constexpr const char* sql = R"(
    SELECT processor, hardware FROM measurements JOIN machines USING (target, threads, processor)
    WHERE target = ? ORDER BY measurements.rowid DESC LIMIT 1)";
  std::optional<std::pair<std::string, cost::Fields>> found;
  query(*file_, sql, std::tie(target_.halide), [&](Statement& row) {
    found.emplace(row.getColumn(0).getString(), cost::parse_fields(row.getColumn(1).getString()));
  });
  return found;
}

} // namespace halograd::tuning
