#include "autotuner/hardware/cores.h"

#include <algorithm>
#include <array>
#include <regex>

namespace halograd::tuning {
namespace {

constexpr const char* avx2 = "x86-64-linux-avx2";
constexpr const char* avx512 = "x86-64-linux-avx512_skylake";
constexpr const char* avx512_bf16 = "x86-64-linux-avx512_zen4";
constexpr const char* neon = "arm-64-linux";

/// The first that matches counts.
constexpr std::array cores = {
    Core{R"(/(1|8|17|24|32)/23\b)", avx2, 4, 2, 2, 5, 192, 32, 512},                 // Zen
    Core{R"(/\d+/23\b)", avx2, 8, 2, 2, 5, 224, 32, 512},                            // Zen 2
    Core{R"(/(17|24|97|116|117|160)/25\b)", avx512_bf16, 8, 2, 2, 4, 320, 32, 1024}, // Zen 4
    Core{R"(/\d+/25\b)", avx2, 8, 2, 2, 4, 256, 32, 512},                            // Zen 3
    Core{R"(/\d+/26\b)", avx512_bf16, 16, 2, 2, 4, 448, 48, 1024},                   // Zen 5
    Core{R"(/(60|63|69|70|61|71|79|86)/6\b)", avx2, 8, 2, 2, 5, 192, 32, 256},       // Haswell and Broadwell
    Core{R"(/(78|94|142|158|165|166)/6\b)", avx2, 8, 2, 2, 4, 224, 32, 256},         // Skylake
    Core{R"(/85/6\b)", avx512, 16, 2, 2, 4, 224, 32, 1024},                          // Skylake Xeon
    Core{R"(/(106|108)/6\b)", avx512, 16, 2, 2, 4, 352, 48, 1280},                   // Ice Lake Xeon
    Core{R"(/(143|207|173|174)/6\b)", avx512_bf16, 16, 2, 2, 4, 512, 48, 2048},      // Sapphire Rapids and later
    Core{R"(/(151|154|183|186|191)/6\b)", avx2, 8, 2, 3, 4, 512, 48, 1280},          // Alder Lake and Raptor Lake
    Core{"0xd03", neon, 2, 2, 1, 8, 4, 32, 512},                                     // Cortex-A53
    Core{"0xd05", neon, 2, 2, 1, 4, 4, 32, 128},                                     // Cortex-A55
    Core{"0xd08", neon, 2, 2, 2, 7, 128, 32, 1024},                                  // Cortex-A72
    Core{"0xd0[bcd]", neon, 4, 2, 2, 4, 128, 64, 512},                               // Cortex-A76 and A77, Neoverse N1
    Core{"0xd4[179]", neon, 4, 2, 3, 4, 160, 64, 512},                               // Cortex-A78 and A710, Neoverse N2
    Core{"0xd4[048ef]", neon, 4, 4, 3, 4, 256, 64, 1024},      // Cortex-X1 to X3, Neoverse V1 and V2
    Core{"apple-firestorm", neon, 4, 4, 3, 4, 630, 128, 3072}, // Apple M1, with its share of the second cache
};

} // namespace

std::span<const Core> known_cores() { return cores; }

cost::Fields core_fields(const Core& core, int lanes) {
  const double passes = std::max(lanes / core.lanes, 1.0); // of a wide vector through a narrow pipe
  return {{"core.multiply_adds", core.multiply_adds / passes},
          {"core.loads", core.loads / passes},
          {"core.latency", core.latency},
          {"core.window", core.window}};
}

cost::Fields with_core(cost::Fields hardware, const backend::Target& target) {
  static const std::vector<std::regex> patterns = [] {
    std::vector<std::regex> all;
    for (const Core& core : cores) all.emplace_back(core.processors);
    return all;
  }();
  constexpr std::size_t longest = 200; // std::regex recurses, and a file may hold any string
  const std::string processor = target.processor.substr(0, longest);
  const auto found =
      std::ranges::find_if(patterns, [&](const std::regex& one) { return std::regex_search(processor, one); });
  if (found == patterns.end() || target.gpu) return hardware;
  const Core& core = cores.at(found - patterns.begin());
  // A step may be compiled here for another architecture.
  if (!target.halide.starts_with(std::string_view(core.widest_target).substr(0, 3))) return hardware;
  for (const cost::Field& field : core_fields(core, target.lanes)) {
    if (cost::find(hardware, field.name) == nullptr) hardware.push_back(field);
  }
  return hardware;
}

} // namespace halograd::tuning
