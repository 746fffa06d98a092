#include "backends/schedule/schedule.h"

#include <charconv>
#include <sstream>

#include <fmt/core.h>

#include "halograd/error.h"

namespace halograd::backend {

std::string to_string(const Schedule& schedule) {
  std::string text;
  for (const auto& [name, value] : schedule) text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, value);
  return text;
}

Schedule parse_schedule(const std::string& text) {
  Schedule schedule;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const std::size_t equals = std::min(word.find('='), word.size() - 1);
    Decision& decision = schedule.emplace_back(Decision{word.substr(0, equals), 0});
    const auto [end, error] = std::from_chars(word.data() + equals + 1, word.data() + word.size(), decision.value);
    if (error != std::errc() || end != word.data() + word.size())
      throw Error(fmt::format("'{}' is not a decision", word));
  }
  return schedule;
}

Chooser replay(const Schedule& schedule) {
  return [&schedule, next = schedule.begin()](const Choice& choice) mutable {
    if (next == schedule.end() || next->name != choice.name || !choice.is_legal(next->value))
      throw InternalError(fmt::format("'{}' has no legal decision '{}'", to_string(schedule), choice.name));
    return next++->value;
  };
}

} // namespace halograd::backend
