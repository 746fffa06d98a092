#pragma once

// This is a header with no library behind it, so that the runtime can use it too.

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <string>

namespace halograd {

inline std::string hexadecimal(std::uint64_t number) {
  std::array<char, 17> digits{};
  std::snprintf(digits.data(), digits.size(), "%016" PRIx64, number);
  return digits.data();
}

/// What `digest` and `digest64` give, for bytes that come in pieces.
class RunningDigest {
public:
  RunningDigest() { XXH3_128bits_reset(&state_); }
  void add(const void* bytes, std::size_t size) { XXH3_128bits_update(&state_, bytes, size); }
  std::uint64_t number() const { return XXH3_64bits_digest(&state_); }
  std::string text() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    return hexadecimal(hash.high64) + hexadecimal(hash.low64);
  }

private:
  XXH3_state_t state_{};
};

} // namespace halograd
