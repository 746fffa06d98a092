#pragma once

// What the folder of a library may hold already.

#include "backends/export/library.h"

namespace halograd::backend {

/// Fails if the library would replace a file that its user wrote, or join steps for another system.
void check_folder(const std::filesystem::path& folder, const LibraryOptions& options, const Target& target);

/// The library in forms other than `written`. A linker could take one in place of the new one, but they may be the
/// user's own work, so they stay.
std::vector<std::filesystem::path> other_forms(const std::filesystem::path& folder, const std::string& name,
                                               const std::vector<std::filesystem::path>& written);

} // namespace halograd::backend
