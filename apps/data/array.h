#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "apps/data/open_file.h"
#include "backends/runtime/memory.h"
#include "halograd/types.h"

namespace halograd::data {

using Extents = std::vector<std::int64_t>;

/// Bytes of a file, mapped or unpacked, and the object that keeps them alive.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
  const runtime::Pages* mapping = nullptr; ///< the mapping that they lie in, if any
  std::shared_ptr<const OpenFile> file;    ///< of that mapping

  static Bytes mapped(const std::string& path);
  static Bytes of(std::string bytes);
  Bytes from(std::size_t first) const { return {view.substr(first), owner, mapping, file}; }
};

/// Numbers from a file, row-major and little-endian.
struct FileArray {
  std::string file;
  std::string name;  ///< empty if the file holds just this
  std::string dtype; ///< as safetensors names it
  Extents shape;
  Bytes bytes;
  std::string fault; ///< why a member of a file cannot be read, which matters only if it is needed

  /// Such as "digits.npz: 'x'", to begin a message.
  std::string subject() const;
  std::int64_t elements() const;
  const std::byte* at(std::int64_t element) const;
  /// Converts `count` elements, from `first` on. One that does not fit is an error.
  void read(std::int64_t first, std::int64_t count, DType type, void* out) const;

  /// Fails unless the shape is within the limits, and the bytes have just its size.
  void check_size() const;
  /// For the other byte order, and for Fortran's order of axes. Both make a copy.
  void swap_bytes();
  void reverse_axes();
  /// Releases the mapped pages that have been read, if the file is larger than this, so that memory stays low.
  void forget(std::size_t largest_kept) const;
  /// Copies these positions of axis 0, counted from `first`, as the file has them.
  void copy_rows(std::int64_t first, std::span<const std::int64_t> rows, std::byte* out) const;
};

} // namespace halograd::data
