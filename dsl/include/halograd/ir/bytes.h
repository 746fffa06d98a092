#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace halograd::ir {

/// Bytes that never change, and that copies share. Large weights stay in their file, and are read a piece at a time.
class Bytes {
public:
  /// Fills `out` from `offset` on. It is only asked for whole elements.
  using Reader = std::function<void(std::int64_t offset, std::span<std::byte> out)>;
  using Visitor = std::function<void(std::int64_t offset, std::span<const std::byte> piece)>;

  Bytes() = default;
  explicit Bytes(std::vector<std::byte> bytes);
  Bytes(std::int64_t size, Reader reader) : size_(size), reader_(std::move(reader)) {}

  std::int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// Null unless they are in memory, as a literal's always are.
  const std::byte* data() const { return memory_ ? memory_->data() : nullptr; }
  void read(std::int64_t offset, std::span<std::byte> out) const;
  std::vector<std::byte> all() const;
  void for_each_piece(const Visitor& visit) const;

private:
  std::int64_t size_ = 0;
  std::shared_ptr<const std::vector<std::byte>> memory_;
  Reader reader_;
};

} // namespace halograd::ir
