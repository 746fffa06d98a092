#include "autotuner/store/schedule_file.h"

#include <charconv>
#include <utility>

#include <fmt/core.h>

#include "backends/link/compile.h"
#include "costmodel/records/fields_json.h"
#include "halograd/error.h"
#include "support/digest.h"
#include "support/files.h"
#include "support/text_file.h"

namespace halograd::tuning {
namespace {

constexpr std::string_view magic = "halograd-schedules";
constexpr int schedules_version = 2;
constexpr std::string_view plan_mark = "plan ";
constexpr std::string_view unused_mark = "# unused: ";
constexpr std::string_view blanks = " \t";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// The first word, and the rest.
std::pair<std::string_view, std::string_view> split(std::string_view text) {
  const std::size_t end = std::min(text.find_first_of(blanks), text.size());
  return {text.substr(0, end), trimmed(text.substr(end))};
}

void check_heading(std::string_view line) {
  const auto [word, rest] = split(line);
  int version = 0;
  std::from_chars(rest.data(), rest.data() + rest.size(), version);
  if (word != magic || version < 1)
    throw Error(fmt::format("a file of schedules starts with '{} {}'", magic, schedules_version));
  if (version > schedules_version)
    throw Error(fmt::format("it has version {}, and this halograd reads up to {}", version, schedules_version));
}

std::string name_of(const backend::Kernel& kernel) { return fmt::format("{} {}", kernel.type(), kernel.shape_text()); }

/// The first decision that a line lacks, or nothing. Those that came after the format did are off in earlier files.
std::string first_missing(const backend::Schedule& written, const backend::Schedule& whole) {
  for (const backend::Decision& decision : whole) {
    const bool is_later = decision.name == "pack_rows" || decision.name == "fetch_panel" || decision.name == "owners" ||
                          decision.name == "resident";
    if (!is_later && std::ranges::find(written, decision) == written.end()) return decision.name;
  }
  return "";
}

} // namespace

ScheduleFile::ScheduleFile(const std::filesystem::path& path) : path_(path) {
  bool has_heading = false;
  Section* section = nullptr;
  std::string comments;
  for_each_line(read_text(path), [&](std::string_view line, std::size_t number) {
    line = trimmed(line);
    if (line.empty() || (section != nullptr && add_unused(*section, line, number, comments))) return;
    try {
      if (line.starts_with("<<<<<<<")) throw Error("a merge has left a conflict here");
      if (line.starts_with('#')) {
        comments += fmt::format("{}\n", line);
      } else if (!std::exchange(has_heading, true)) {
        check_heading(line);
        head_ = std::exchange(comments, {});
      } else if (split(line).first == "machine") {
        section = &add_machine(std::string(split(line).second));
        section->above = std::exchange(comments, {});
      } else if (section == nullptr) {
        throw Error("a line that starts with 'machine' must come before the schedules");
      } else {
        Line parsed = parse_line(line, number);
        parsed.above = std::exchange(comments, {});
        add_schedule(*section, std::move(parsed));
      }
    } catch (const Error& error) {
      throw Error(fmt::format("{}:{}: {}", path_, number, error.what()));
    }
  });
  tail_ = comments;
  if (!has_heading) throw Error(fmt::format("{}: it is empty; 'halograd schedules' writes such a file", path_));
}

ScheduleFile::Section& ScheduleFile::add_machine(const std::string& description) {
  const Hardware hardware = parse_hardware(description);
  const cost::Json lowering = cost::parse_object(description).value("lowering", cost::Json());
  if (!lowering.is_number_unsigned() || lowering > INT32_MAX) throw Error("\"lowering\" is missing, or is no version");
  const auto [added, is_new] = sections_.try_emplace({hardware.target.halide, hardware.target.threads},
                                                     Section{description, hardware, lowering.get<int>()});
  if (!is_new) throw Error("an earlier machine has the same target and threads");
  return added->second;
}

ScheduleFile::Line ScheduleFile::parse_line(std::string_view text, std::size_t number) {
  const bool is_plan = split(text).first == trimmed(plan_mark);
  if (is_plan) text = split(text).second;
  const std::size_t hash = std::min(text.find('#'), text.size());
  const auto [word, decisions] = split(text.substr(0, hash));
  std::string kernel(word);
  std::ranges::transform(kernel, kernel.begin(), [](unsigned char c) { return std::tolower(c); });
  if (kernel.size() != 32 || kernel.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw Error(fmt::format("'{:.40}' is not a {}'s digest", word, is_plan ? "subgraph" : "kernel"));
  return {is_plan ? std::string(plan_mark) + kernel : kernel, backend::parse_schedule(std::string(decisions)),
          std::string(trimmed(text.substr(std::min(hash + 1, text.size())))), number};
}

std::string ScheduleFile::Line::text() const {
  return fmt::format("{} {}{}{}", kernel, to_string(schedule), comment.empty() ? "" : " # ", comment);
}

void ScheduleFile::add_schedule(Section& section, Line line) {
  const auto [found, is_new] = section.lines.emplace(line.kernel, line);
  Line& kept = found->second;
  if (is_new) return;
  if (kept.schedule != line.schedule)
    throw Error(fmt::format("line {} has another schedule for the same kernel", kept.number));
  kept.above += line.above;
  if (!line.comment.empty() && line.comment != kept.comment) kept.above += fmt::format("# {}\n", line.comment);
}

bool ScheduleFile::add_unused(Section& section, std::string_view comment, std::size_t number, std::string& above) try {
  if (!comment.starts_with(unused_mark)) return false;
  section.unused.push_back(parse_line(comment.substr(unused_mark.size()), number));
  section.unused.back().above = std::exchange(above, {});
  return true;
} catch (const Error&) {
  return false;
}

std::optional<Hardware> ScheduleFile::machine(const std::string& target, int threads) const {
  const backend::Target wanted = backend::make_target(target, threads);
  std::optional<Hardware> found;
  for (const auto& [key, section] : sections_) {
    const bool is_wanted = key.first == wanted.halide || (target == "host" && sections_.size() == 1);
    const bool has_threads = threads == 0 || key.second == threads || wanted.gpu;
    if (is_wanted && has_threads && (!found || key.second == wanted.threads)) found = section.hardware;
  }
  return found;
}

backend::PlanSchedules ScheduleFile::plan_schedules(const backend::Target& target) const {
  backend::PlanSchedules schedules;
  const auto section = sections_.find({target.halide, target.threads});
  if (section == sections_.end() || section->second.lowering != backend::lowering_version) return schedules;
  for (const auto& [key, line] : section->second.lines) {
    if (key.starts_with(plan_mark)) schedules[key.substr(plan_mark.size())] = line.schedule;
  }
  return schedules;
}

std::map<std::string, ScheduleFile::Line> ScheduleFile::lines_of(const std::vector<backend::PlanDecision>& decisions) {
  std::map<std::string, Line> lines;
  for (const auto& [subject, choice, value, entries] : decisions) {
    const std::string key = std::string(plan_mark) + subject.digest;
    lines.try_emplace(key, Line{key, {}, subject.description}).first->second.schedule.push_back({choice.name, value});
  }
  return lines;
}

ScheduleFile::Found ScheduleFile::find(const backend::Plan& plan, const backend::Target& target) const {
  Found found{default_schedules(plan, target), std::vector<bool>(plan.kernels.size())};
  const auto section = sections_.find({target.halide, target.threads});
  if (section == sections_.end() || section->second.lowering != backend::lowering_version) {
    std::string cause = section == sections_.end() ? "" : " from this release";
    for (const auto& [key, other] : sections_) {
      if (section == sections_.end())
        cause += fmt::format("{} {} with {}", cause.empty() ? ", only for" : " and", key.first, key.second);
    }
    found.mismatches.push_back(
        fmt::format("{}: it has no schedules for {} with {} threads{}", path_, target.halide, target.threads, cause));
    return found;
  }
  std::map<std::string, Line> left = section->second.lines;
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
    const backend::Kernel& kernel = plan.kernels[i];
    // Kernels that differ only in how they treat NaN share a line.
    const auto entry = section->second.lines.find(digest(kernel.text()));
    if (entry == section->second.lines.end()) {
      found.mismatches.push_back(fmt::format("{}: it has no schedule for the step's {}", path_, name_of(kernel)));
      continue;
    }
    left.erase(entry->first);
    const Line& line = entry->second;
    const auto complain = [&](std::string_view fault) {
      found.mismatches.push_back(fmt::format("{}:{}: {} for {}", path_, line.number, fault, name_of(kernel)));
    };
    const std::optional<backend::Schedule> schedule = restore_schedule(kernel, target, line.schedule);
    if (!schedule) {
      complain("this schedule is not legal");
    } else if (const std::string missing = first_missing(line.schedule, *schedule); !missing.empty()) {
      complain(fmt::format("this line lacks '{}'", missing));
    } else {
      found.schedules[i] = *schedule;
      found.matched[i] = true;
    }
  }
  for (const auto& [key, taken] : lines_of(plan.decisions)) {
    const auto written = left.extract(key);
    for (const backend::Decision& decision : written ? written.mapped().schedule : backend::Schedule()) {
      if (std::ranges::count(taken.schedule, decision) == 0) {
        found.mismatches.push_back(fmt::format("{}:{}: {} does not apply to the {}", path_, written.mapped().number,
                                               backend::to_string({decision}), taken.comment));
      }
    }
  }
  for (const auto& [kernel, line] : left)
    found.mismatches.push_back(fmt::format("{}:{}: the step no longer has this {}{}", path_, line.number,
                                           kernel.starts_with(plan_mark) ? "subgraph" : "kernel",
                                           line.comment.empty() ? "" : " (" + line.comment + ")"));
  return found;
}

void ScheduleFile::revive(const backend::Plan& plan, const backend::Target& target) {
  const auto found = sections_.find({target.halide, target.threads});
  if (found == sections_.end()) return;
  Section& section = found->second;
  for (const backend::Kernel& kernel : plan.kernels) {
    const auto newest =
        std::ranges::find(section.unused.rbegin(), section.unused.rend(), digest(kernel.text()), &Line::kernel);
    if (newest != section.unused.rend() && section.lines.emplace(newest->kernel, *newest).second)
      section.unused.erase(std::next(newest).base());
  }
}

std::vector<std::string> ScheduleFile::set(const Hardware& hardware, const backend::Plan& plan,
                                           const std::vector<backend::Schedule>& schedules,
                                           const std::vector<bool>& measured) {
  const backend::Target& target = hardware.target;
  cost::Json machine = cost::Json::parse(hardware_text({target, cost::sorted(cost::lasting_part(hardware.fields))}));
  machine["lowering"] = backend::lowering_version;
  const Section fresh{machine.dump(), hardware, backend::lowering_version};
  Section& section = sections_.try_emplace({target.halide, target.threads}, fresh).first->second;
  if (section.lowering != fresh.lowering) {
    throw Error(fmt::format("{}: its schedules for {} with {} threads are from a release that lowers them otherwise; "
                            "delete them, or write another file",
                            path_, target.halide, target.threads));
  }

  std::vector<std::string> fates;
  if (cost::parse_object(section.description) != machine)
    fates.push_back(fmt::format("{}: this machine's description replaces: machine {}", path_, section.description));
  section.description = fresh.description;
  section.hardware = hardware;
  const auto set_aside = [&](Line line, std::string_view cause) {
    fates.push_back(fmt::format("{}:{}: {}, so this is now a comment: {}", path_, line.number, cause, line.text()));
    section.unused.push_back(std::move(line));
  };
  std::map<std::string, Line> earlier = std::exchange(section.lines, {});
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
    const backend::Kernel& kernel = plan.kernels[i];
    Line line{digest(kernel.text()), schedules[i], name_of(kernel)};
    if (const auto entry = earlier.extract(line.kernel)) {
      Line& old = entry.mapped();
      if (!old.comment.empty()) line.comment = old.comment;
      line.above = std::exchange(old.above, {});
      const bool is_lost = !std::ranges::is_permutation(old.schedule, line.schedule) &&
                           !std::ranges::is_permutation(old.schedule, default_schedule(kernel, target));
      if (is_lost && measured[i])
        fates.push_back(fmt::format("{}:{}: a measured schedule replaces: {}", path_, old.number, old.text()));
      else if (is_lost)
        set_aside(old, "it does not fit, or the cost model overrules it");
    }
    section.lines.emplace(line.kernel, line);
  }
  for (auto& [key, line] : lines_of(plan.decisions)) {
    if (const auto entry = earlier.extract(key)) {
      const Line& old = entry.mapped();
      if (!old.comment.empty()) line.comment = old.comment;
      line.above = old.above;
      if (!std::ranges::is_permutation(old.schedule, line.schedule))
        fates.push_back(
            fmt::format("{}:{}: '{}' replaces: {}", path_, old.number, to_string(line.schedule), old.text()));
    }
    section.lines.emplace(key, line);
  }
  for (const auto& [kernel, line] : earlier)
    set_aside(line, kernel.starts_with(plan_mark) ? "the step has no such subgraph" : "the step has no such kernel");
  return fates;
}

std::string ScheduleFile::text() const {
  const auto has_plan = [](const auto& section) {
    return !section.second.lines.empty() && section.second.lines.rbegin()->first.starts_with(plan_mark);
  };
  std::string all =
      fmt::format("{}{} {}\n", head_, magic, std::ranges::any_of(sections_, has_plan) ? schedules_version : 1);
  for (const auto& [key, section] : sections_) {
    all += fmt::format("\n{}machine {}\n", section.above, section.description);
    for (const auto& [kernel, line] : section.lines) all += fmt::format("{}{}\n", line.above, line.text());
    for (const Line& line : section.unused) all += fmt::format("{}{}{}\n", line.above, unused_mark, line.text());
  }
  return all + tail_;
}

} // namespace halograd::tuning
