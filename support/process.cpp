#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iterator>
#include <mutex>
#include <set>
#include <sstream>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/files.h"

namespace halograd {
namespace {

/// What would outlive this process.
struct Belongings {
  std::mutex mutex;
  std::set<pid_t> children;
  std::set<std::filesystem::path> folders;
};

/// It is never destroyed, since a signal may come while the process exits.
Belongings& belongings() {
  static auto* const all = new Belongings;
  return *all;
}

} // namespace

pid_t spawn(const std::vector<std::string>& command, int descriptor, bool with_errors) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < (with_errors ? 3 : 2); ++stream)
    posix_spawn_file_actions_adddup2(&actions, descriptor, stream);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const std::lock_guard lock(belongings().mutex);
  const int error = posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) throw Error(fmt::format("cannot run {}: {}", command[0], std::generic_category().message(error)));
  belongings().children.insert(child);
  return child;
}

int wait_for(pid_t child) {
  // A child's id is not reused until it is reaped, so a signal for it cannot reach another process before then.
  siginfo_t ended{};
  while (waitid(P_PID, child, &ended, WEXITED | WNOWAIT) < 0 && errno == EINTR) {
  }
  const std::lock_guard lock(belongings().mutex);
  belongings().children.erase(child);
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

std::string run_tool(const std::vector<std::string>& command) {
  const TemporaryFolder folder;
  const std::filesystem::path log = folder.path() / "log";
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(log.c_str(), "w+e"), std::fclose);
  if (!file) throw Error(fmt::format("{}: cannot write: {}", log.string(), std::generic_category().message(errno)));
  if (wait_for(spawn(command, fileno(file.get()), true)) != 0)
    throw Error(fmt::format("{} failed:\n{}", command[0], read_file(log)));
  return read_file(log);
}

std::vector<std::string> tool_command(const char* variable, const char* fallback) {
  const char* value = std::getenv(variable);
  std::istringstream text(value != nullptr ? value : "");
  std::vector<std::string> words(std::istream_iterator<std::string>{text}, {});
  if (words.empty()) words.emplace_back(fallback);
  return words;
}

std::filesystem::path installation() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

void abandon_process(int status) {
  belongings().mutex.lock(); // for good, so that the other threads start nothing more
  for (const pid_t child : belongings().children) kill(-child, SIGTERM);
  for (const std::filesystem::path& folder : belongings().folders) {
    std::error_code error;
    // Another thread or a child may still be writing there.
    for (int turn = 0; turn == 0 || (error && turn < 5); ++turn) std::filesystem::remove_all(folder, error);
  }
  _exit(status);
}

TemporaryFolder::TemporaryFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "halograd-XXXXXX").string();
  const std::lock_guard lock(belongings().mutex);
  if (mkdtemp(name.data()) == nullptr)
    throw Error(fmt::format("cannot make {}: {}", name, std::generic_category().message(errno)));
  path_ = name;
  belongings().folders.insert(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
  const std::lock_guard lock(belongings().mutex);
  belongings().folders.erase(path_);
}

FileLock::FileLock(const std::filesystem::path& path)
    : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0) flock(descriptor_, LOCK_EX);
}

FileLock::~FileLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

} // namespace halograd
