#include "costmodel/records/records.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include <fmt/core.h>

#include "costmodel/records/fields_json.h"
#include "halograd/error.h"
#include "support/text_file.h"

namespace halograd::cost {
namespace {

/// The key under which halograd's own records hold what other tuners' do not.
constexpr const char* own_key = "halograd";
constexpr double own_version = 1;
constexpr std::size_t longest_line = 4 << 20;

bool is_time(double seconds) { return seconds >= 1e-12 && seconds <= 1e12; }

std::optional<double> seconds_in(const Json& record, Timings timings) {
  const auto seconds = record.find("seconds");
  if (seconds == record.end() && timings == Timings::Required)
    throw Error("\"seconds\" is missing; it is null for a schedule that failed");
  if (seconds == record.end() || seconds->is_null()) return std::nullopt;
  if (!seconds->is_number() || !is_time(seconds->get<double>()))
    throw Error("\"seconds\" must be a positive number from 1e-12 to 1e12, or null for a schedule that failed");
  return seconds->get<double>();
}

void read_own(const Json& record, Context& context, Trial& trial) {
  Fields own = fields_in(record, own_key, 32);
  const double version = number_in(own, "version").value_or(0);
  if (version != own_version)
    throw Error(fmt::format("it has record version {}, and this halograd reads version {}", version, own_version));
  trial.source = word_in(own, "source");
  trial.failure = word_in(own, "failure");
  trial.repeat = number_in(own, "repeat");
  if (!is_time(trial.repeat.value_or(1))) throw Error("\"repeat\" must be a positive number of seconds");
  std::erase_if(own, [](const Field& f) {
    return f.name == "version" || f.name == "source" || f.name == "failure" || f.name == "repeat";
  });
  context.origin = std::move(own);
}

} // namespace

const Value* find(const Fields& fields, std::string_view name) {
  const auto found = std::find_if(fields.begin(), fields.end(), [&](const Field& f) { return f.name == name; });
  return found == fields.end() ? nullptr : &found->value;
}

std::optional<double> number_in(const Fields& fields, std::string_view name) {
  const double* number = std::get_if<double>(find(fields, name));
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

std::string word_in(const Fields& fields, std::string_view name) {
  const std::string* word = std::get_if<std::string>(find(fields, name));
  return word != nullptr ? *word : "";
}

Fields sorted(Fields fields) {
  std::sort(fields.begin(), fields.end(), [](const Field& a, const Field& b) { return a.name < b.name; });
  return fields;
}

std::string to_string(const Fields& fields) {
  std::string text;
  for (const auto& [name, value] : fields) {
    const double* number = std::get_if<double>(&value);
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name,
                        number == nullptr                ? std::get<std::string>(value)
                        : *number == std::floor(*number) ? fmt::format("{}", *number)
                                                         : fmt::format("{:.3g}", *number));
  }
  return text;
}

std::string key_of(const Fields& fields) {
  std::string key;
  for (const auto& [name, value] : sorted(fields)) {
    const std::string* word = std::get_if<std::string>(&value);
    key += word != nullptr ? fmt::format("{}:{}{}:{}", name.size(), name, word->size(), *word)
                           : fmt::format("{}:{}={} ", name.size(), name, std::get<double>(value));
  }
  return key + "\n";
}

int departures(const Trial& trial) {
  int count = 0;
  for (std::size_t i = 0; i < trial.defaults.size(); ++i)
    count += trial.schedule[i].value == Value(trial.defaults[i]) ? 0 : 1;
  return count;
}

Fields lasting_part(Fields hardware) {
  std::erase_if(hardware, [](const Field& f) { return f.name == "gflops" || f.name == "memory_gbps"; });
  return hardware;
}

void for_each_record(const std::filesystem::path& path, Timings timings,
                     const std::function<void(Context&&, Trial&&, std::string_view)>& use) {
  const std::string text = read_text(path);
  const char separator = text.find('\n') == std::string::npos ? '\r' : '\n';
  bool any = false;
  for (std::size_t start = 0, number = 1; start < text.size(); ++number) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    std::string_view line = std::string_view(text).substr(start, end - start);
    start = end + 1;
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3); // where files were joined
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (line.empty()) continue;
    try {
      if (line.size() > longest_line) throw Error("it is longer than 4 MiB");
      const Json record = parse_object(line);
      Context context{record.contains("hardware") ? fields_in(record, "hardware", most_hardware_fields) : Fields(),
                      fields_in(record, "task", most_task_fields)};
      Trial trial{fields_in(record, "schedule", most_decisions), seconds_in(record, timings)};
      if (record.contains(own_key)) read_own(record, context, trial);
      use(std::move(context), std::move(trial), line);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: line {} is not a tuning record: {}", path.string(), number, error.what()));
    }
    any = true;
  }
  if (!any) throw Error(fmt::format("{}: it is empty; there are no records", path.string()));
}

std::vector<Pool> read_pools(const std::vector<std::string>& paths, Timings timings) {
  std::vector<Pool> pools;
  std::unordered_map<std::string, std::size_t> numbers;
  std::size_t position = 0;
  for (const std::string& path : paths) {
    for_each_record(path, timings, [&](Context&& context, Trial&& trial, std::string_view) {
      const auto [known, is_new] =
          numbers.emplace(key_of(context.hardware) + key_of(context.task) + key_of(context.origin), pools.size());
      if (is_new) {
        pools.push_back({std::move(context)});
        pools.back().shape = key_of(pools.back().task);
      }
      trial.position = position++;
      pools[known->second].trials.push_back(std::move(trial));
    });
  }
  return pools;
}

std::string record_text(const Context& context, const Trial& trial) {
  Json record = {{"hardware", to_json(context.hardware)},
                 {"task", to_json(context.task)},
                 {"schedule", to_json(trial.schedule)},
                 {"seconds", trial.seconds ? Json(*trial.seconds) : Json()}};
  if (!context.origin.empty()) {
    Fields own = {{"version", own_version}};
    if (trial.repeat) own.push_back({"repeat", *trial.repeat});
    if (!trial.failure.empty()) own.push_back({"failure", trial.failure});
    if (!trial.source.empty()) own.push_back({"source", trial.source});
    own.insert(own.end(), context.origin.begin(), context.origin.end());
    record[own_key] = to_json(own);
  }
  return record.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::size_t count_trials(std::span<const Pool> pools) {
  std::size_t count = 0;
  for (const Pool& pool : pools) count += pool.trials.size();
  return count;
}

} // namespace halograd::cost
