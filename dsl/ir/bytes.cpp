#include "halograd/ir/bytes.h"

#include <algorithm>

namespace halograd::ir {

Bytes::Bytes(std::vector<std::byte> bytes)
    : size_(std::ssize(bytes)), memory_(std::make_shared<const std::vector<std::byte>>(std::move(bytes))) {}

void Bytes::read(std::int64_t offset, std::span<std::byte> out) const {
  if (out.empty()) return;
  memory_ ? void(std::copy_n(memory_->begin() + offset, out.size(), out.begin())) : reader_(offset, out);
}

std::vector<std::byte> Bytes::all() const {
  std::vector<std::byte> bytes(size_);
  read(0, bytes);
  return bytes;
}

void Bytes::for_each_piece(const Visitor& visit) const {
  std::vector<std::byte> buffer(std::min<std::int64_t>(size_, 1 << 18));
  for (std::int64_t offset = 0; offset < size_; offset += std::ssize(buffer)) {
    const auto piece = std::span(buffer).first(std::min(std::ssize(buffer), size_ - offset));
    read(offset, piece);
    visit(offset, piece);
  }
}

} // namespace halograd::ir
