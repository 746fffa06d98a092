#include "backends/link/cache.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <optional>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/digest.h"
#include "support/files.h"
#include "support/process.h"

namespace halograd::backend {
namespace {

namespace fs = std::filesystem;

constexpr int entry_version = 1;
constexpr std::size_t digest_length = 32;
constexpr double usual_cache_megabytes = 256;

std::atomic<bool> cache_has_grown = false;

std::string environment_text(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

double most_cache_bytes() {
  const std::string text = environment_text("HALOGRAD_CACHE_MB");
  double megabytes = usual_cache_megabytes;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, megabytes).ptr != end || !(megabytes >= 0))
    throw Error(fmt::format("HALOGRAD_CACHE_MB is '{}', and must be a number of megabytes such as 500", text));
  return 1e6 * megabytes;
}

/// DIGEST.vVERSION.EXTENSION, which holds the bytes and then `checksum`.
fs::path entry_path(const fs::path& name) {
  return cache_folder() / fmt::format("{}.v{}{}", name.stem().string(), entry_version, name.extension().string());
}

/// The checksum covers the name, so that one entry cannot pass for another.
std::string checksum(const std::string& name, std::string_view bytes) { return digest(name + digest(bytes)); }

std::optional<std::string> read_entry(const std::string& name) try {
  const fs::path entry = entry_path(name);
  std::string bytes = read_file(entry);
  const std::size_t size = bytes.size() - std::min(bytes.size(), digest_length);
  if (bytes.substr(size) != checksum(name, std::string_view(bytes).substr(0, size))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored); // trimming deletes the oldest
  bytes.resize(size);
  return bytes;
} catch (const Error&) {
  return std::nullopt;
}

void write_entry(const std::string& name, const std::string& bytes) try {
  cache_has_grown = true;
  write_file(entry_path(name), bytes + checksum(name, bytes));
} catch (const Error&) { // failing to write the cache only costs time
}

/// Whether any release wrote this entry. HALOGRAD_CACHE may hold other files too, and those must stay.
bool is_entry(const fs::path& file) {
  const std::string name = file.filename();
  const fs::path extension = file.extension();
  return name.find_first_not_of("0123456789abcdef") == digest_length && name[digest_length] == '.' &&
         (extension == ".o" || extension == ".a" || extension == ".ptx" || extension == ".cl" ||
          extension == ".partial");
}

} // namespace

fs::path cache_folder() {
  const auto variable = [](const char* name) { return fs::path(environment_text(name)); };
  fs::path folder = variable("HALOGRAD_CACHE");
  if (folder.empty() && !variable("XDG_CACHE_HOME").empty()) folder = variable("XDG_CACHE_HOME") / "halograd/objects";
  if (folder.empty() && !variable("HOME").empty()) folder = variable("HOME") / ".cache/halograd/objects";
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  if (access(folder.c_str(), W_OK | X_OK) == 0) return fs::absolute(folder);
  static const TemporaryFolder for_this_run;
  return for_this_run.path();
}

fs::path cached_file(const std::string& name, const std::function<std::string()>& make) {
  // The linker reads a copy, because another process may trim the entry away before the linker has opened it.
  static const TemporaryFolder copies;
  fs::path copy = copies.path() / name;
  if (fs::exists(copy)) return copy;
  std::optional<std::string> bytes = read_entry(name);
  if (!bytes) write_entry(name, bytes.emplace(make()));
  write_file(copy, *bytes);
  return copy;
}

void trim_cache() {
  struct Entry {
    fs::file_time_type used;
    std::uintmax_t bytes;
    fs::path path;
  };
  double room = most_cache_bytes();
  if (!cache_has_grown.exchange(false)) return;
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(cache_folder(), error), end; file != end; file.increment(error)) {
    if (!is_entry(file->path())) continue;
    Entry entry{file->last_write_time(error), file->file_size(error), file->path()};
    if (!error) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  for (const Entry& entry : entries) {
    if ((room -= static_cast<double>(entry.bytes)) < 0) fs::remove(entry.path, error);
  }
}

} // namespace halograd::backend
