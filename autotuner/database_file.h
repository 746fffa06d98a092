#pragma once

// The tables of a tuning database, for the code that queries them.

#include "autotuner/sqlite.h"
#include "backends/kernel.h"

namespace halograd::tuning {

/// Opens a database at the current version. For writing, the file is made or upgraded. For reading it is left as it
/// is, and there is no connection if it is missing or empty.
std::optional<Connection> open_database(const std::filesystem::path& path, bool writing);

/// Adds the kernel to its table, and returns the digest by which the other tables name it.
std::string add_kernel(const Connection& connection, const backend::Kernel& kernel);

} // namespace halograd::tuning
