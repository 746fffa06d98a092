#include "backends/link/toolchain.h"

#include <array>

#include <fmt/core.h>

#include "backends/target/this_machine.h"
#include "halograd/error.h"

namespace halograd::backend {
namespace {

struct Names {
  const char* variable;
  const char* host;
  const char* cross;
};

const Names& names_of(Tool tool) {
  static constexpr std::array all = {Names{"CC", "cc", "gcc"}, Names{"CXX", "c++", "g++"}, Names{"AR", "ar", "ar"}};
  return all.at(static_cast<std::size_t>(tool));
}

std::string variable_for(Tool tool, const Target& target) {
  return (is_foreign(target) ? "CROSS_" : "") + std::string(names_of(tool).variable);
}

} // namespace

bool is_foreign(const Target& target) { return !target.halide.starts_with(this_machine::architecture); }

std::vector<std::string> host_tool(Tool tool) { return tool_command(names_of(tool).variable, names_of(tool).host); }

std::vector<std::string> tool_for(Tool tool, const Target& target) {
  if (!is_foreign(target)) return host_tool(tool);
  const std::string usual =
      fmt::format("{}-linux-gnu-{}", target.halide.starts_with("x86") ? "x86_64" : "aarch64", names_of(tool).cross);
  return tool_command(variable_for(tool, target).c_str(), usual.c_str());
}

std::string run_tool(Tool tool, const Target& target, const std::vector<std::string>& arguments) {
  std::vector<std::string> command = tool_for(tool, target);
  command.insert(command.end(), arguments.begin(), arguments.end());
  try {
    return halograd::run_tool(command);
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}\n{} names the program to use for {}", error.what(), variable_for(tool, target), target.halide));
  }
}

} // namespace halograd::backend
