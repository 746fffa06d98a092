#pragma once

// Tuning records, which are all that the cost model knows of kernels and machines.

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace halograd::cost {

using Value = std::variant<double, std::string>;

struct Field {
  std::string name;
  Value value;

  bool operator==(const Field&) const = default;
};
using Fields = std::vector<Field>;

/// Null if there is no such field.
const Value* find(const Fields& fields, std::string_view name);
/// The field's value, if it is there and of that kind.
std::optional<double> number_in(const Fields& fields, std::string_view name);
std::string word_in(const Fields& fields, std::string_view name);
Fields sorted(Fields fields);
/// Such as "isa=avx2 lanes=8", for people.
std::string to_string(const Fields& fields);
/// Equal for equal fields in any order.
std::string key_of(const Fields& fields);

/// The hardware fields without those that probes measure, which differ from run to run.
Fields lasting_part(Fields hardware);

/// One schedule of one task on one machine.
struct Trial {
  Fields schedule;
  std::optional<double> seconds; ///< nothing if it failed, or was not measured
  std::optional<double> repeat;  ///< a second, independent timing
  std::string failure;
  /// What proposed it: "default", "random", "search", "model" or "exploration". Or else `simulated`.
  std::string source;
  std::size_t position = 0; ///< among the records that were read together

  // What a tuner that knows the schedule space can add. Files do not hold these.
  std::vector<double> defaults; ///< for each decision, the value preferred after those before it
  Fields derived;
  std::optional<double> estimate; ///< the hand-written cycle estimate, in any unit
};

/// The source of a trial whose time was computed and not measured. No test uses one.
inline constexpr std::string_view simulated = "simulated";

/// How many decisions overrule their defaults.
int departures(const Trial& trial);

/// What the trials of a pool share.
struct Context {
  Fields hardware;
  Fields task;
  Fields origin; ///< in halograd's own records: the kernel's text, and what its timings are filed under
  /// A token for each of the kernel's accesses and operations. Files do not hold these.
  std::vector<Fields> structure;

  bool operator==(const Context&) const = default;
};

/// The trials of one task on one machine, which are ranked against each other.
struct Pool : Context {
  std::vector<Trial> trials;
  std::string shape;   ///< equal for tasks that must be on the same side of a split
  double roofline = 0; ///< the seconds that the machine's limits allow, if they are known
};

/// The most fields that a record may have.
inline constexpr std::size_t most_hardware_fields = 64;
inline constexpr std::size_t most_task_fields = 100;
inline constexpr std::size_t most_decisions = 40;
inline constexpr std::size_t most_structure_tokens = 16;

/// Whether a record may leave out "seconds".
enum class Timings : std::uint8_t { Required, Optional };

/// Calls `use` for each record of a JSON Lines file, plain or gzipped. An Error, also one from `use`, names the file
/// and the line. A file without records is an Error too.
void for_each_record(const std::filesystem::path& path, Timings timings,
                     const std::function<void(Context&&, Trial&&, std::string_view line)>& use);
std::vector<Pool> read_pools(const std::vector<std::string>& paths, Timings timings);

/// One line, without its end.
std::string record_text(const Context& context, const Trial& trial);

std::size_t count_trials(std::span<const Pool> pools);

} // namespace halograd::cost
