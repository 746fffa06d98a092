// Writes the workload that the output file is named after, such as mlp.step. A step over sequences is named
// NAME-LENGTH-BATCH, as in lstm-200-16.step.

#include <regex>

#include "apps/workloads/sequences.h"
#include "apps/workloads/workloads.h"
#include "halograd/step_file.h"

int main(int argc, char** argv) {
  return halograd::step_main(argc, argv, [&] {
    const std::string name = std::filesystem::path(argv[1]).stem().string();
    std::smatch parts;
    if (!std::regex_match(name, parts, std::regex(R"((\w+)-(\d{1,9})-(\d{1,9}))"))) return workloads::by_name(name);
    return workloads::over_sequence(parts.str(1), std::stoi(parts[2]), std::stoi(parts[3]));
  });
}
