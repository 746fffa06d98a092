#pragma once

#include <map>
#include <string_view>

#include "backends/runtime/checkpoint/tensor_stream.h"
#include "backends/runtime/engine.h"
#include "backends/runtime/memory.h"
#include "backends/runtime/pause_gate.h"

namespace halograd::runtime {

halograd_memory memory_needed(const halograd_program& library, int threads);

/// A compiled step with memory and threads of its own. Failures throw RuntimeError, except in `run` and `wait`.
class Instance : public Report {
public:
  Instance(const halograd_program& library, halograd_options options, Setup setup = {});

  /// On failure `error()` says why. On a device, a call without outputs to the host is only queued.
  halograd_status run(int entry, const void* const* inputs, Extents extents, void* const* outputs,
                      Observer* observer = nullptr);
  /// The outcome of the calls that were queued.
  halograd_status wait();
  /// Like `wait`, but throws on failure.
  void finish() const;

  /// The variant that this processor runs.
  const halograd_program& program() const { return program_; }
  bool is_of(const halograd_program& library) const { return &library == &library_; }
  int rank() const { return rank_; }
  Engine& engine() const { return *engine_; }
  std::span<const halograd_stored_tensor> tensors() const {
    return {program_.tensors, static_cast<std::size_t>(program_.tensor_count)};
  }
  const halograd_stored_tensor* find(std::string_view name) const;

  void get(std::string_view name, halograd_type type, void* values, std::size_t count) const;
  void set(std::string_view name, halograd_type type, const void* values, std::size_t count);
  /// For replacing a tensor's value. A frozen block that is shared becomes this instance's own first.
  TensorStream writer(const halograd_stored_tensor& tensor);
  void copy_weights_from(Instance& source);
  /// Digests values that the app supplied into the history, which ranks compare to know that they hold the same state.
  void note_values(const halograd_tensor_info& tensor, const void* values, std::size_t count);

  /// Where a frozen tensor's value came from.
  struct Origin {
    bool is_base = false; ///< from the library or from a whole file, so a checkpoint of the changes can leave it out
    std::string file;     ///< empty for the library
    std::uint64_t digest = 0; ///< 0 until it is known
  };
  Origin& origin(const halograd_stored_tensor& tensor) const { return origins_[&tensor - program_.tensors]; }
  const FrozenBlock& frozen_block() const { return frozen_; }

  std::string base_name; ///< where the frozen weights came from, for messages
  std::map<std::string, std::string> notes;
  PauseGate gate;

private:
  void set_first_values(const FirstValues& values, std::uint64_t seed);
  halograd_status check_arguments(const halograd_entry& entry, const void* const* inputs, Extents extents);
  template <class Action> halograd_status reported(const Action& action);
  const halograd_stored_tensor& matching(std::string_view name, halograd_type type, const void* values,
                                         std::size_t count) const;

  const halograd_program& library_;
  const halograd_program& program_;
  int rank_;
  std::uint64_t history_;
  FrozenBlock frozen_;
  mutable std::vector<Origin> origins_;
  bool must_derive_ = false; ///< a frozen tensor has changed since the program's `derive` ran
  std::unique_ptr<Engine> engine_;
  std::map<std::string_view, const halograd_stored_tensor*> by_name_;
};

} // namespace halograd::runtime
