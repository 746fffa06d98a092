#include "autotuner/measure/runner_client.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/files.h"
#include "support/process.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

using nlohmann::json;

/// How long to wait for a launch command, which may sit in a queue, and for a runner that accepts no more bytes.
constexpr double patience_seconds = 120;
constexpr std::size_t longest_line = 1 << 20;

std::string own_runner() { return installation() / "bin/halograd-runner"; }

std::string shell_line(const std::string& command) {
  if (command.find("halograd-runner") != std::string::npos) return command + " --remote";
  std::string quoted;
  for (const char c : own_runner()) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return fmt::format("{} '{}' --remote", command, quoted);
}

bool becomes_ready(int socket, short event, double deadline) {
  pollfd waiting{socket, event, 0};
  int ready = -1;
  while (ready < 0) ready = poll(&waiting, 1, static_cast<int>(std::clamp(deadline - now(), 0.0, 1e6) * 1000));
  return ready > 0;
}

} // namespace

bool Runner::start(const std::function<bool()>& is_wanted) {
  if (process_ == 0) launch();
  return !answer_due_ || await_answer(is_wanted);
}

void Runner::launch() {
  // Candidates seldom crash. After three losses in a row the machine is the likelier cause, and would fail the rest
  // too.
  if (losses_ >= 3)
    throw Error(fmt::format("--runner '{}': it has ended at {} candidates in a row", command_, losses_));
  stop();
  {
    // A socket and not a pipe, because writing to a dead runner must not raise SIGPIPE.
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw std::system_error(errno, std::generic_category(), "socketpair");
    socket_ = ends[0];
    const std::unique_ptr<int, void (*)(const int*)> closer(&ends[1], [](const int* end) { close(*end); });
    using Words = std::vector<std::string>;
    process_ = spawn(is_remote() ? Words{"sh", "-c", shell_line(command_)} : Words{own_runner()}, ends[1], false);
  }
  if (!is_remote()) return;
  send(json(protocol::Greeting{gpu_}).dump() + "\n");
  answer_due_ = now() + patience_seconds;
}

bool Runner::await_answer(const std::function<bool()>& is_wanted) {
  constexpr double turn_seconds = 0.02;
  const auto refuse = [&](const std::string& cause) {
    stop();
    throw Error(fmt::format("--runner '{}': {}", command_, cause));
  };
  json answer;
  while (true) { // a login may print lines of its own first
    answer = json::parse(receive_line(now() + turn_seconds).value_or(""), nullptr, false);
    if (answer.contains("halograd_runner")) break;
    if (is_cut_off_) {
      refuse(machine_.halograd_runner != 0
                 ? "its runner was lost, and did not start again"
                 : "it ended before a runner answered; it must pass standard input and output on, and start either "
                   "the program that is added to it or one that it names, called halograd-runner");
    }
    if (received_.find('\n') != std::string::npos) continue;
    if (now() > answer_due_) refuse(fmt::format("no runner answered within {} s", patience_seconds));
    if (!is_wanted()) return false;
  }
  if (answer["halograd_runner"] != protocol::version) refuse("its halograd-runner is of another release");
  if (machine_.halograd_runner != 0 && machine_ != answer.get<protocol::Machine>())
    refuse("it has started on another kind of machine than before");
  machine_ = answer;
  answer_due_.reset();
  return true;
}

int Runner::stop() {
  int status = 0;
  if (socket_ >= 0) close(socket_);
  if (process_ != 0 && answer_due_) kill(-process_, SIGTERM); // it may be in a queue, and not reading yet
  // A command such as srun must release its allocation, so it gets a moment to end by itself.
  for (const double end = now() + 1; process_ != 0 && is_remote() && now() < end;) {
    siginfo_t ended{};
    if (waitid(P_PID, process_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid != 0) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (process_ != 0) {
    kill(-process_, SIGKILL); // the group that it was started in
    status = wait_for(process_);
  }
  process_ = 0;
  socket_ = -1;
  answer_due_.reset();
  is_cut_off_ = false;
  received_.clear();
  files_.clear();
  return status;
}

void Runner::send(std::string_view bytes) {
  while (!bytes.empty() && becomes_ready(socket_, POLLOUT, now() + patience_seconds)) {
    const ssize_t count = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EINTR && errno != EAGAIN) return;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::optional<std::string> Runner::receive_line(double deadline) {
  while (received_.find('\n') == std::string::npos) {
    std::array<char, 4096> piece{};
    if (!becomes_ready(socket_, POLLIN, deadline)) return {};
    const ssize_t count = read(socket_, piece.data(), piece.size());
    is_cut_off_ = count <= 0 || received_.size() > longest_line;
    if (is_cut_off_) return {};
    received_.append(piece.data(), count);
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

std::size_t Runner::send_files(protocol::Request& request) {
  std::size_t sent = 0;
  std::set<std::string> needed;
  for (const std::string* name : files_of(request)) {
    if (!needed.insert(*name).second || files_.contains(*name)) continue;
    const std::string bytes = read_file(*name);
    send(json(protocol::File{*name, std::ssize(bytes)}).dump() + "\n");
    send(bytes);
    sent += bytes.size();
  }
  files_ = needed;
  return sent;
}

protocol::Reply Runner::measure(const protocol::Case& test, const protocol::Program& candidate, const Effort& effort) {
  protocol::Request request{test, candidate, effort.fastest ? 1.5 * *effort.fastest : 1e9, effort.budget};
  // A GPU's driver compiles the kernel first, and copying a large table takes a while.
  double timeout_seconds = effort.shortest_timeout + 100 * effort.expected + (test.gpu.empty() ? 0 : 60);
  for (const protocol::Buffer& buffer : test.buffers) timeout_seconds += 1e-8 * static_cast<double>(buffer.bytes);
  start();
  // The network may still be carrying some megabytes of what was sent.
  if (is_remote()) timeout_seconds += 10 + std::min(1e-6 * static_cast<double>(send_files(request)), 30.0);
  request.timeout_seconds = timeout_seconds;
  send(json(request).dump() + "\n");
  const double deadline = now() + timeout_seconds;
  json answer;
  while (!answer.contains("is_last")) {
    const std::optional<std::string> line = receive_line(deadline);
    if (!line || now() > deadline + 1) {
      const bool is_late = now() >= deadline - 1e-2;
      const int status = stop();
      if (is_late) return {0, "timed out"};
      losses_ += is_remote() ? 1 : 0;
      if (is_remote()) return {0, "its runner ended"};
      if (!WIFSIGNALED(status)) throw Error("halograd-runner could not do its work");
      return {0, fmt::format("crashed ({})", strsignal(WTERMSIG(status)))};
    }
    answer = json::parse(*line, nullptr, false);
  }
  losses_ = 0;
  protocol::Reply reply = answer;
  if (reply.is_last) stop();
  return reply;
}

} // namespace halograd::tuning
