#pragma once

#include <filesystem>

#include "backends/target/target.h"

namespace halograd::backend {

/// Writes an object file for the target's linker, which defines `symbol` as these read-only bytes, aligned to 64. A C
/// compiler would need a hundred times the memory for them, and not every toolchain has an assembler that takes a file.
void write_data_object(const std::filesystem::path& path, const std::string& symbol, std::string_view bytes,
                       const Target& target);

} // namespace halograd::backend
