#pragma once

#include <filesystem>
#include <memory>

#include "backends/schedule/schedule.h"

namespace halograd::backend {

namespace gpu {
class Piece;
} // namespace gpu

class Lowered;

/// What the runtime needs to know about a compiled kernel.
struct Code {
  /// A `halograd_stage`, or on a GPU a launch with a block for each task. One stage ends before the next begins.
  struct Stage {
    std::string symbol;
    std::int32_t tasks;
    bool parallel;
    std::int32_t threads = 0; ///< of a block
    std::int32_t shared_bytes = 0;
    int registers = 0;                       ///< of a thread, as the schedule space estimates them
    std::shared_ptr<const gpu::Piece> piece; ///< on a GPU, unless it must have a launch of its own
  };

  std::string digest; ///< equal for equal machine code
  std::vector<Stage> stages;
  std::vector<std::int64_t> partial_bytes; ///< further buffers, after the kernel's own
  std::int64_t scratch_bytes = 0;          ///< for each thread
  double serial_cycles = 0;                ///< a rough count, if it is one stage on one thread of a CPU that has more
  std::filesystem::path object;
  std::shared_ptr<const std::string> source; ///< what `object` holds for a GPU: PTX or OpenCL C
  std::shared_ptr<const Lowered> pending;    ///< set in place of those two until the kernel is needed by itself
};

/// A kernel under one schedule, as Halide statements. Lowering is quick; writing the object is not.
class Lowered {
public:
  virtual ~Lowered() = default;

  const Code& code() const { return code_; }
  const std::string& text() const { return text_; }
  virtual void write_object(const std::filesystem::path& path) const = 0;
  /// The same, for people.
  virtual void write_assembly(const std::filesystem::path& path) const = 0;

protected:
  Code code_;
  std::string text_;
};

} // namespace halograd::backend
