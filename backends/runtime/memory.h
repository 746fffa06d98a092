#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace halograd::runtime {

inline constexpr std::int64_t alignment = 64;
inline std::int64_t aligned(std::int64_t bytes, std::int64_t to = alignment) { return (bytes + to - 1) / to * to; }

/// Pages from the system: fresh ones, which are zero, or those of a file.
class Pages {
public:
  /// A loose fit rounds a large block up to whole huge pages.
  enum class Fit : std::uint8_t { Loose, Tight };

  Pages() = default;
  explicit Pages(std::size_t bytes, Fit fit = Fit::Loose);
  /// Read-only.
  explicit Pages(const std::string& path);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(mapping_, other.mapping_);
    std::swap(mapped_, other.mapped_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  /// For a mapped file: releases this part's pages, so that reading the file does not keep all of it resident.
  void forget(const std::byte* first, std::size_t bytes) const;

private:
  void* mapping_ = nullptr;
  std::size_t mapped_ = 0;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

} // namespace halograd::runtime
