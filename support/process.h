#pragma once

// The other programs and the folders that compiling needs.

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

namespace halograd {

/// Starts a program with `descriptor` as its standard input, output and, if `with_errors`, error. It has a
/// process group of its own, so that Ctrl-C reaches only us.
pid_t spawn(const std::vector<std::string>& command, int descriptor, bool with_errors);
/// Waits for a child to end, and returns the status as waitpid gives it.
int wait_for(pid_t child);
/// Runs a program to its end, and returns what it printed. If it fails, the Error holds that.
std::string run_tool(const std::vector<std::string>& command);

/// The words of the environment variable, such as CC, or else `fallback`.
std::vector<std::string> tool_command(const char* variable, const char* fallback);
/// The folder above the running program's, which holds bin/, lib/ and include/.
std::filesystem::path installation();

/// Ends the process at once from any thread, after telling its children to end and removing its temporary folders.
[[noreturn]] void abandon_process(int status);

class TemporaryFolder {
public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

private:
  std::filesystem::path path_;
};

/// Waits until no other process holds the file, which it creates. It only saves work, so it does nothing where
/// locking fails.
class FileLock {
public:
  explicit FileLock(const std::filesystem::path& path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

private:
  int descriptor_;
};

} // namespace halograd
