// halograd-runner checks and times one kernel at a time. It is a process of its own, without Halide, so that
// a candidate which crashes or hangs costs only itself. In a folder of exported trials, it also takes the tuner's part.

#include <iostream>

#include <CLI/CLI.hpp>

#include "autotuner/measure/runner/loaded_step.h"
#include "autotuner/measure/runner/server.h"
#include "support/statistics.h"

int main(int argc, char** argv) try {
  using namespace halograd::tuning;
  CLI::App app("Checks and times the steps and candidates of a folder from 'halograd tune --export-trials'.", "run");
  std::string folder;
  std::string destination;
  double seconds = INFINITY;
  bool remote = false;
  app.add_flag("--remote", remote)->group("");
  app.add_option("--time", seconds, "Start no more candidates after this long, such as 90s or 5m")
      ->transform(CLI::AsNumberWithUnit(halograd::seconds_in_unit()).description(""))
      ->check(CLI::NonNegativeNumber);
  app.add_option("--folder", folder)->group("");
  app.add_option("--install", destination)->group("");
  std::size_t step = 0;
  std::string result;
  bool measures = false;
  app.add_option("--step", step)->group("");
  app.add_option("--result", result)->group("");
  app.add_flag("--measure", measures)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (!folder.empty() && result.empty()) return run_folder(folder, seconds) ? 0 : 1;
  if (!folder.empty())
    run_step(folder, step, measures, seconds, result);
  else if (!destination.empty())
    install_runner(destination);
  else
    (remote ? serve_remotely : serve)(halograd::runtime::open_device);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "halograd-runner: " << error.what() << '\n';
  return 1;
}
