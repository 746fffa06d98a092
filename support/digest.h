#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace halograd {

/// 32 hexadecimal digits of XXH3-128. They are the same on every machine, so files may hold them.
std::string digest(std::string_view bytes);
std::uint64_t digest64(std::string_view bytes);

} // namespace halograd
