// libFuzzer's entry points. --parser=NAME chooses the target.

#include <cstdint>
#include <span>

#include "test/fuzz/parsers.h"

namespace {
halograd::test::Parser chosen = nullptr;
}

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter)
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  constexpr std::string_view flag = "--parser=";
  std::string name;
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument.starts_with(flag)) name = argument.substr(flag.size());
  }
  chosen = halograd::test::parsers().at(name);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
