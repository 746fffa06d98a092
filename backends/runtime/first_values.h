#pragma once

#include "backends/runtime/memory.h"
#include "halograd/program_table.h"

#include <memory>
#include <span>

namespace halograd::runtime {

/// A weights file starts with this line, and ends with its digest. Its parts start at multiples of 64 bytes.
inline constexpr std::string_view weights_file_heading = "halograd-weights 1\n";

/// A program's frozen tensors on the host, in the kernels' layouts.
struct FrozenBlock {
  std::byte* data = nullptr;
  std::shared_ptr<const Pages> pages; ///< null if the block is in the library
  bool is_writable = false;

  static FrozenBlock allocated(std::int64_t bytes);
  /// Whether writing to it would reach the library, its file or another instance.
  bool is_shared() const { return !is_writable || pages.use_count() > 1; }
};

/// The values that a program starts with. Failures throw a RuntimeError.
class FirstValues {
public:
  /// `path` is that of the weights file, or null to look for it.
  FirstValues(const halograd_program& program, const char* path);

  /// Part of the row-major value of a tensor that is not in the frozen block.
  void read(const halograd_stored_tensor& tensor, std::int64_t offset, std::span<std::byte> out) const;
  FrozenBlock frozen_block() const;

private:
  const halograd_program& program_;
  std::shared_ptr<const Pages> file_;
  const std::byte* start_;
};

} // namespace halograd::runtime
