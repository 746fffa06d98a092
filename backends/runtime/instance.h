#pragma once

#include <array>
#include <map>
#include <string_view>

#include "backends/runtime/memory.h"
#include "backends/runtime/pause_gate.h"
#include "backends/runtime/tensor_info.h"

namespace halograd::runtime {

/// Sees each action of a call, for profiling and for tuning. Neither function may throw.
class Observer {
public:
  virtual ~Observer() = default;
  /// False skips the action.
  virtual bool before(int action, void* const* buffers) = 0;
  virtual void after(int action) = 0;
};

halograd_memory memory_needed(const halograd_program& program, int threads);

/// A compiled step with memory and threads of its own. Failures throw RuntimeError, except in `run`.
class Instance {
public:
  /// `AsGiven` leaves the caller's blocks as they are, which spares filling large tables again.
  enum class Start : std::uint8_t { FirstValues, AsGiven };

  Instance(const halograd_program& program, const halograd_options& options, Start start = Start::FirstValues);

  /// On failure `error()` says why.
  halograd_status run(int entry, const void* const* inputs, std::int64_t examples, void* const* outputs,
                      Observer* observer = nullptr);

  const halograd_program& program() const { return program_; }
  std::span<const halograd_stored_tensor> tensors() const {
    return {program_.tensors, static_cast<std::size_t>(program_.tensor_count)};
  }
  const halograd_stored_tensor* find(std::string_view name) const;
  std::byte* address(const halograd_place& place) const;

  void get(std::string_view name, halograd_type type, void* values, std::size_t count) const;
  void set(std::string_view name, halograd_type type, const void* values, std::size_t count);
  void copy_weights_from(Instance& source);

  const char* error() const { return error_.data(); }
  /// Keeps a message for `error()` without allocating, and returns `status`.
  [[gnu::format(printf, 3, 4)]] halograd_status report(halograd_status status, const char* format, ...);
  /// After HALOGRAD_BAD_INDEX, the first coordinate of the offending position, or -1 if there is none.
  std::int64_t failed_row() const { return failed_row_; }

  std::map<std::string, std::string> notes;
  PauseGate gate;

private:
  /// An entry point's places as addresses. Those of inputs are filled in at each call.
  struct Binding {
    std::vector<void*> addresses;
    std::vector<std::pair<std::size_t, std::int64_t>> input_uses;
    std::vector<void*> inputs;
    bool parallel = false;
  };

  Binding bind(const halograd_entry& entry) const;
  void set_first_values(std::uint64_t seed);
  halograd_status take_inputs(const halograd_entry& entry, Binding& binding, const void* const* inputs,
                              std::int64_t examples);
  halograd_status perform(const halograd_entry& entry, const Binding& binding, Observer* observer);
  halograd_status perform(const halograd_action& action, void* const* buffers);
  halograd_status check_index(const halograd_action& action, void* const* buffers);
  const halograd_stored_tensor& matching(std::string_view name, halograd_type type, const void* values,
                                         std::size_t count) const;

  const halograd_program& program_;
  std::array<Pages, 3> owned_;
  std::array<std::byte*, 3> blocks_{};
  std::unique_ptr<Team> team_;
  std::vector<Binding> bindings_;
  std::map<std::string_view, const halograd_stored_tensor*> by_name_;
  std::array<char, 8192> error_{};
  std::int64_t failed_row_ = 0;
};

} // namespace halograd::runtime
