// An app whose library has its weights in a file. It prints one prediction at each stage, and what it finds.

#include "app.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace {

float predicted(App& model) {
  const std::vector<float> x(96, 0.5F);
  std::array<float, 3> y{};
  model.predict(x, y);
  return y[0];
}

int mappings_of_weights() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("app.weights") != std::string::npos && line.find(" r--p ") != std::string::npos ? 1 : 0;
  return count;
}

} // namespace

int main(int argc, char** argv) try {
  App first({.weights_file = argc > 1 && argv[1][0] != '\0' ? argv[1] : nullptr});
  App second({.weights_file = argc > 1 && argv[1][0] != '\0' ? argv[1] : nullptr});
  const float before = predicted(first);
  first.save("whole");
  second.load("whole");
  std::printf("%.4f mappings %d\n", before, mappings_of_weights());
  if (argc > 2 && std::system(argv[2]) != 0) return 2; // NOLINT(*-env33-c, *-command-processor): the test's own command
  second.set("fc1.weight", std::vector<float>(std::size_t{96} * 96, 0));
  std::printf("unharmed %d, own copy %d\n", static_cast<int>(predicted(first) == before),
              static_cast<int>(predicted(second) != before));
  second.copy_weights_from(first);
  std::printf("copied %d\n", static_cast<int>(predicted(second) == before));
  second.load_files({"whole"}, {{"^fc", "fc"}}, {"fc2.*"});
  return 0;
} catch (const std::exception& error) {
  std::printf("error: %s\n", error.what());
  return 1;
}
