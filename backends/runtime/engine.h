#pragma once

#include "backends/runtime/device/device.h"
#include "backends/runtime/extents.h"
#include "backends/runtime/first_values.h"
#include "backends/runtime/report.h"

namespace halograd::runtime {

/// The inputs of one call.
struct Batch {
  std::vector<const void*> inputs;
  std::int64_t examples;
  std::vector<std::int64_t> lengths; ///< of the named axes; empty for their capacities

  Extents extents() const { return {examples, lengths.empty() ? nullptr : lengths.data()}; }
};

/// Sees each action of a call, for profiling and for tuning.
class Observer {
public:
  enum class Verdict : std::uint8_t { Skip, Run, Time };

  virtual ~Observer() = default;
  virtual Verdict before(int action) = 0;
  /// Called after an action that was timed.
  virtual void after(int action, double seconds) = 0;
  /// Whether `before` inspects memory. In a fusion group it is then called on the first slice, just before that action,
  /// and in a loop at the last step. Otherwise it is called once for all of those.
  virtual bool looks() const { return false; }
};

/// The arguments of a call, once they are known to be sound.
struct Call {
  int entry;
  const void* const* inputs;
  Extents extents;
  void* const* outputs;  ///< may be null, as may each one
  Observer* observer;    ///< may be null
  std::uint64_t history; ///< a digest of the seed, and of all that the app has loaded and set
};

/// What only the tuner changes about an instance.
struct Setup {
  bool first_values = true; ///< if false, the caller's blocks are not initialised, which spares filling large tables
  bool checks = true;
  std::shared_ptr<Device> device; ///< one that is open already, and holds the caller's blocks
  bool stands_in = false;         ///< without other ranks, acts as if they had this rank's values
  FrozenBlock frozen;             ///< of another instance of the same plan, so that it is not laid out again
};

/// Holds an instance's memory and runs its actions, on the host or on a device. Failures of a driver throw.
class Engine {
public:
  virtual ~Engine() = default;

  /// The planner puts every check before the first write to a stored tensor, so a failed check changes nothing.
  /// Updates are checked for NaN and infinity as they are stored, since each is fused with its gradient.
  virtual halograd_status run(const Call& call) = 0;
  /// Waits for the calls that are still under way, and gives their outcome.
  virtual halograd_status wait() = 0;

  /// Null on a device.
  virtual std::byte* host_address(const halograd_place& place) const = 0;
  /// Null on the host.
  virtual std::shared_ptr<Device> device() const = 0;
  virtual void read(const halograd_place& from, void* to) const = 0;
  virtual void write(const halograd_place& to, const void* from) = 0;
  /// `source` is of the same kind.
  virtual void copy(const halograd_place& place, const Engine& source) = 0;
  /// Makes kernels read this frozen block from now on. A device has a copy of its own, which is written in place.
  virtual void move_frozen(std::byte* /*block*/) {}
};

/// The tensors that apps see, and then the parts of those that have a coding.
inline std::span<const halograd_stored_tensor> tensors_and_parts(const halograd_program& program) {
  return {program.tensors, static_cast<std::size_t>(program.tensor_count + program.part_count)};
}

/// The name of the first tensor that must stay finite and is not, or null. It allocates nothing.
const char* first_not_finite(const halograd_program& program, const Engine& engine);

inline bool is_check(const halograd_action& action) {
  return action.kind >= HALOGRAD_CHECK_INDEX && action.kind <= HALOGRAD_END_SKIP;
}

} // namespace halograd::runtime

/// A step table points to one of these, so that an app links only the engine that it uses.
struct halograd_backend {
  /// How many threads have scratch memory, when this many are asked for.
  int (*threads)(int wanted);
  std::unique_ptr<halograd::runtime::Engine> (*start)(const halograd_program& program, const halograd_options& options,
                                                      const halograd::runtime::Setup& setup,
                                                      halograd::runtime::Report& report);
};
