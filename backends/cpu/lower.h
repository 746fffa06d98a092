#pragma once

#include <filesystem>
#include <memory>

#include "backends/schedule.h"

namespace halograd::backend {

/// What the runtime needs to know about a compiled kernel.
struct Code {
  /// A `halograd_stage`. One stage ends before the next begins.
  struct Stage {
    std::string symbol;
    std::int32_t tasks;
    bool parallel;
  };

  std::string digest; ///< equal for equal machine code
  std::vector<Stage> stages;
  std::vector<std::int64_t> partial_bytes; ///< further buffers, after the kernel's own
  std::int64_t scratch_bytes = 0;          ///< for each thread
  std::filesystem::path object;
};

namespace cpu {

/// A kernel under one schedule, as Halide statements. Lowering is quick; writing the object is not.
class Lowered {
public:
  Lowered(const Kernel& kernel, const Schedule& schedule, const Target& target);
  ~Lowered();

  const Code& code() const { return code_; }
  const std::string& text() const { return text_; }
  void write_object(const std::filesystem::path& path) const;
  void write_assembly(const std::filesystem::path& path) const;

private:
  struct Module;

  Code code_;
  std::string text_;
  std::unique_ptr<Module> module_;
};

} // namespace cpu
} // namespace halograd::backend
