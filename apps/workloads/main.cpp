// Writes the workload that the output file is named after, such as mlp_small.step.

#include "apps/workloads/workloads.h"

int main(int argc, char** argv) {
  return halograd::step_main(argc, argv,
                             [&] { return workloads::by_name(std::filesystem::path(argv[1]).stem().string()); });
}
