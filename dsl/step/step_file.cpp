#include "halograd/step_file.h"

#include <fmt/core.h>

#include "support/files.h"

namespace halograd {

void save_step(const Step& step, const std::filesystem::path& path) { write_file(path, serialize(step)); }

Step load_step(const std::filesystem::path& path, const StepOverrides& overrides) {
  const std::string bytes = read_file(path);
  try {
    return deserialize(bytes, overrides);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
}

int step_main(int argc, const char* const* argv, const std::function<Step()>& build) {
  if (argc != 2) {
    fmt::print(stderr, "usage: {} OUTPUT.step\n", argv[0]);
    return 2;
  }
  try {
    save_step(build(), argv[1]);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}

} // namespace halograd
