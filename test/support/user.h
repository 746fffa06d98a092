#pragma once

// Runs programs as a user would, in a folder that lasts as long as the test.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <utility>

#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "support/files.h"

namespace halograd::test {

using Words = std::vector<std::string>;

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::string step_file(const std::string& name) { return HALOGRAD_BINARY_DIR "/steps/" + name + ".step"; }

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

/// A generated library's bytes. ASan's step tables differ from run to run, so there it is the kernels' symbols, which
/// hold digests of their code.
inline std::string read_archive(const std::string& path) {
  std::string bytes = read_file(path);
  if (!is_sanitized) return bytes;
  std::string symbols;
  for (std::size_t at = 0; (at = bytes.find("halograd_kernel_", at)) != std::string::npos; ++at)
    symbols += bytes.substr(at, bytes.find('\0', at) - at);
  return symbols;
}

class User {
public:
  static constexpr const char* command = HALOGRAD_BINARY_DIR "/bin/halograd";

  struct Outcome {
    int status; ///< the exit status, or minus the signal
    std::string out;
    std::string err;
  };

  User() {
    std::string name = std::filesystem::temp_directory_path() / "halograd-test-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    std::filesystem::current_path(folder_ = name);
  }
  User(const User&) = delete;
  User& operator=(const User&) = delete;
  ~User() {
    if (child_ != 0 && kill(child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
    std::error_code ignored;
    std::filesystem::current_path(outside_, ignored);
    std::filesystem::remove_all(folder_, ignored);
  }

  Outcome run(const Words& arguments, const char* program = command) {
    start(arguments, program);
    return finish();
  }

  /// Runs a line of sh that must succeed, and returns all that it printed.
  std::string shell(const std::string& line) {
    const Outcome outcome = run({"-ec", "exec 2>&1; " + line}, "sh");
    CAPTURE(line, outcome.out);
    REQUIRE(outcome.status == 0);
    return outcome.out;
  }

  /// The one line that a successful command prints with --json.
  nlohmann::json result(const Words& arguments) {
    const Outcome outcome = run(arguments + Words{"--json"});
    CAPTURE(arguments, outcome.out, outcome.err);
    REQUIRE(outcome.status == 0);
    REQUIRE(outcome.out.find('\n') == outcome.out.size() - 1);
    return nlohmann::json::parse(outcome.out);
  }

  /// The message of a command that fails.
  std::string failure(const Words& arguments, int status = 1) {
    const Outcome outcome = run(arguments + Words{"--json"});
    CAPTURE(arguments, outcome.err);
    CHECK(outcome.status == status);
    CHECK(outcome.out.empty());
    return outcome.err;
  }

  /// Starts a command that would not end by itself, and sends it `signal` once `ready` holds.
  Outcome stop(const Words& arguments, int signal, const std::function<bool()>& ready, const char* program = command) {
    start(arguments, program);
    while (!ready()) {
      if (waitpid(child_, nullptr, WNOHANG) != 0) {
        child_ = 0;
        FAIL("the command ended early: " << read_file("stderr"));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    kill(child_, signal);
    return finish();
  }

private:
  void start(const Words& arguments, const char* program) {
    // A killed command cannot remove its temporary files, so they go into this folder.
    Words words = Words{"env", "TMPDIR=" + folder_.string(), program} + arguments;
    std::vector<char*> pointers;
    for (std::string& word : words) pointers.push_back(word.data());
    pointers.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "stdout", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "stderr", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    const int error = posix_spawnp(&child_, pointers[0], &actions, nullptr, pointers.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(error == 0);
  }

  Outcome finish() {
    int status = 0;
    waitpid(std::exchange(child_, 0), &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), read_file("stdout"), read_file("stderr")};
  }

  std::filesystem::path outside_ = std::filesystem::current_path();
  std::filesystem::path folder_;
  pid_t child_ = 0;
};

} // namespace halograd::test
