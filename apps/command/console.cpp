#include "apps/command/console.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <csignal>
#include <thread>

#include "support/process.h"

namespace halograd::command {
namespace {

std::atomic<bool> deferring = false;
std::atomic<bool> signalled = false;
sem_t must_end;

void on_interrupt(int) {
  if (!deferring) sem_post(&must_end);
  signalled = true;
}

/// On a thread of its own, since a signal's handler may not clean up.
void end_when_told() {
  while (sem_wait(&must_end) != 0) {
  }
  abandon_process(1);
}

} // namespace

std::string duration_text(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.{}f} us", seconds * 1e6, seconds < 1e-5 ? 2 : 1);
  return seconds < 1 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.1f} s", seconds);
}

std::string figure_text(double value, const char* unit) {
  return std::isfinite(value) ? fmt::format("{:.1f}{}", value, unit) : "-";
}

std::string size_text(std::int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  return bytes < 1'000'000 ? fmt::format("{:.1f} kB", bytes / 1e3) : fmt::format("{:.1f} MB", bytes / 1e6);
}

ProgressLine::ProgressLine() : is_terminal_(isatty(STDERR_FILENO) != 0), due_(now() + (is_terminal_ ? 0 : 2)) {}

void ProgressLine::replace(const std::string& text) {
  clear();
  std::fputs((is_terminal_ ? text : text + "\n").c_str(), stderr);
  is_shown_ = is_terminal_;
  due_ = now() + (is_terminal_ ? 0.1 : 10);
}

void ProgressLine::say(const std::string& text, std::FILE* to) {
  clear();
  std::fputs((text + "\n").c_str(), to);
  std::fflush(to);
}

void ProgressLine::clear() {
  if (is_shown_) std::fputs("\r\033[K", stderr);
  is_shown_ = false;
}

void install_signal_handlers() {
  sem_init(&must_end, 0, 0);
  std::thread(end_when_told).detach();
  std::signal(SIGINT, on_interrupt);
  std::signal(SIGTERM, on_interrupt);
  // A closed pipe or a file size limit is then an ordinary write error.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void defer_interrupts() { deferring = true; }

bool interrupted() { return signalled; }

} // namespace halograd::command
