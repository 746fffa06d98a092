#pragma once

// What the commands print, and the signals that they handle.

#include <string>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "support/statistics.h"

namespace halograd::command {

/// What a command prints: `text` for people, or else `json`.
struct Result {
  bool as_json = false;
  nlohmann::json json = nlohmann::json::object();
  std::string text;
  bool is_silent = false; ///< for all of a job's ranks but the first

  template <class... Args> void line(fmt::format_string<Args...> format, Args&&... args) {
    text += fmt::format(format, std::forward<Args>(args)...) + "\n";
  }
};

template <class... Args> void warn(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print(stderr, "warning: {}\n", fmt::format(format, std::forward<Args>(args)...));
}

/// Such as "41.7 us" and "1.9 MB".
std::string duration_text(double seconds);
std::string size_text(std::int64_t bytes);
/// With one decimal, or "-" if it is not known.
std::string figure_text(double value, const char* unit = "");

/// A line on standard error that is rewritten in a terminal, and repeated now and then in a log.
class ProgressLine {
public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  /// It does nothing until it is time for another line, so it may be called at every step.
  template <class... Args> void show(fmt::format_string<Args...> format, Args&&... args) {
    if (now() >= due_) replace(fmt::format(format, std::forward<Args>(args)...));
  }
  /// Prints a line that stays.
  void say(const std::string& text, std::FILE* to = stderr);

private:
  void replace(const std::string& text);
  void clear();

  bool is_terminal_;
  bool is_shown_ = false;
  double due_;
};

/// From now on Ctrl-C and SIGTERM only set a flag, so that the command can stop with its work saved.
void defer_interrupts();
bool interrupted();
/// Until then they end the command at once, with status 1.
void install_signal_handlers();

} // namespace halograd::command
