#pragma once

// Compiled kernels and runtimes, kept between runs. Any number of processes may share the cache, and any of its files
// may be damaged or deleted at any time.

#include <filesystem>
#include <functional>
#include <string>

namespace halograd::backend {

/// HALOGRAD_CACHE, or halograd/objects in the user's cache folder.
std::filesystem::path cache_folder();

/// A file called `name` with the bytes that `make` returns, unless the cache has them whole. `name` is a digest of all
/// that they depend on, and an extension. The file is this process's own copy, and lasts as long as the process.
std::filesystem::path cached_file(const std::string& name, const std::function<std::string()>& make);

/// If this process has added to the cache, deletes the entries that have gone unused for longest, until the others
/// keep within HALOGRAD_CACHE_MB.
void trim_cache();

} // namespace halograd::backend
