#pragma once

#include "backends/link/program_table.h"

#include <filesystem>

namespace halograd::backend {

/// A library's first values as one file: each variant's frozen block, ready to be mapped, and then the other tensors'
/// row-major values. docs/reference/formats.md describes it.
class WeightsFile {
public:
  /// The tables must outlive it.
  explicit WeightsFile(const std::vector<ProgramTable>& tables);

  std::int64_t size() const { return size_; }
  /// Reads the weights once for each distinct frozen block, and holds one tensor at a time. The digests are known
  /// afterwards.
  void write(const std::filesystem::path& path);
  std::uint64_t digest() const { return digest_; }
  std::int64_t frozen_offset(const ProgramTable& table) const { return blocks_.at(block_key(table)); }
  /// `tensor` with its offset and digest.
  halograd_stored_tensor completed(halograd_stored_tensor tensor) const;

private:
  /// Equal for tables whose frozen blocks are.
  static std::string block_key(const ProgramTable& table);

  const std::vector<ProgramTable>& tables_;
  std::map<std::string, std::int64_t> blocks_;
  std::map<std::string, std::int64_t> offsets_; ///< by tensor
  std::map<std::string, std::uint64_t> digests_;
  std::int64_t size_;
  std::uint64_t digest_ = 0;
};

} // namespace halograd::backend
