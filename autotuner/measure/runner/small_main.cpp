// The halograd-runner that `halograd runner` builds for another machine. It serves `tune --runner`, and nothing else.

#include <iostream>

#include "autotuner/measure/runner/server.h"

int main(int argc, char** argv) try {
  if (argc != 2 || std::string_view(argv[1]) != "--remote") {
    std::cerr << "This program is started by 'halograd tune --runner'.\n";
    return 2;
  }
  halograd::tuning::serve_remotely([](const std::string& target) {
    if (target.find("cuda") == std::string::npos) throw std::runtime_error("this runner has no code for " + target);
    return halograd::runtime::open_cuda(target, {});
  });
  return 0;
} catch (const std::exception& error) {
  std::cerr << "halograd-runner: " << error.what() << '\n';
  return 1;
}
