#pragma once

// The operating systems that a Halide target string may name.

#include <cstdint>
#include <string>
#include <string_view>

namespace halograd::backend {

enum class System : std::uint8_t { Linux, Android, MacOS, IOS, Windows, Web };

System system_of(std::string_view halide);

/// Schedules depend on the processor alone, so they are searched for and filed under its target for Linux. Any other
/// text, such as "host" or a WebAssembly target, stays as it is.
std::string on_linux(std::string halide);
/// The reverse: `halide` with the system of `other`.
std::string on_system_of(std::string halide, std::string_view other);

/// What a Mach-O file's LC_BUILD_VERSION says.
struct ApplePlatform {
  std::uint32_t number;
  std::uint32_t oldest_version; ///< the major number
};
ApplePlatform apple_platform(std::string_view halide);

} // namespace halograd::backend
