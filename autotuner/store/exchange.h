#pragma once

// Moves records between tuning databases and record files.

#include <filesystem>
#include <string>
#include <vector>

namespace halograd::tuning {

/// Writes every record of every machine, and returns how many. It is an Error if there are none.
std::size_t export_records(const std::filesystem::path& database, const std::filesystem::path& file);

struct ImportReport {
  std::size_t added = 0;
  std::size_t known = 0; ///< were in the database already
};

/// Adds the records of all files, or of none. Halograd's own become measurements of the machine that took them.
/// Other tuners' are kept as they are, for `export_records`.
ImportReport import_records(const std::filesystem::path& database, const std::vector<std::string>& files);

} // namespace halograd::tuning
