#include "backends/target/platform.h"

#include <array>
#include <utility>

namespace halograd::backend {
namespace {

constexpr std::array<std::pair<std::string_view, System>, 4> other_systems = {
    {{"-android", System::Android}, {"-osx", System::MacOS}, {"-ios", System::IOS}, {"-windows", System::Windows}}};
constexpr std::string_view simulator = "-simulator";

bool has_word(std::string_view halide, std::string_view word) {
  return (std::string(halide) + "-").find(std::string(word) + "-") != std::string::npos;
}

void replace_word(std::string& halide, std::string_view from, std::string_view to) {
  if (has_word(halide, from)) halide.replace(halide.find(from), from.size(), to);
}

} // namespace

System system_of(std::string_view halide) {
  for (const auto& [word, system] : other_systems) {
    if (has_word(halide, word)) return system;
  }
  return halide.starts_with("wasm") ? System::Web : System::Linux;
}

std::string on_linux(std::string halide) {
  for (const auto& [word, system] : other_systems) replace_word(halide, word, "-linux");
  replace_word(halide, simulator, "");
  return halide;
}

std::string on_system_of(std::string halide, std::string_view other) {
  for (const auto& [word, system] : other_systems) {
    if (has_word(other, word)) replace_word(halide, "-linux", word);
  }
  return has_word(other, simulator) ? halide.append(simulator) : halide;
}

// The versions are those that Halide gives the kernels.
ApplePlatform apple_platform(std::string_view halide) {
  if (system_of(halide) == System::MacOS) return {1, halide.starts_with("arm") ? 11U : 12U};
  return {has_word(halide, simulator) ? 7U : 2U, 17};
}

} // namespace halograd::backend
