#include "autotuner/corpus/simulated_machine.h"

#include <cmath>

#include "backends/cpu/cycle_model.h"

namespace halograd::tuning {
namespace {

using backend::Target;

template <class T> T one_of(std::initializer_list<T> values, std::mt19937_64& random) {
  return *(values.begin() + random() % values.size());
}

double between(double low, double high, std::mt19937_64& random) {
  return low * std::pow(high / low, std::uniform_real_distribution<double>()(random));
}

/// One that can run the target's vectors.
const Core& draw_core(const Target& target, std::mt19937_64& random) {
  std::vector<const Core*> fitting;
  for (const Core& core : known_cores()) {
    const std::string_view widest = core.widest_target;
    if (target.halide.starts_with(widest.substr(0, 3)) &&
        (target.lanes < 16 || widest.find("avx512") != std::string_view::npos))
      fitting.push_back(&core);
  }
  return *fitting[random() % fitting.size()];
}

} // namespace

Target SimulatedMachine::draw_architecture(std::mt19937_64& random) {
  // A GPU's schedule space is slow to enumerate.
  const char* const name = random() % 20 == 0 ? one_of({"cuda", "cuda", "opencl"}, random)
                           : random() % 8 == 0
                               ? "x86-64-linux-sse41"
                               : one_of({"arm-64-linux", "arm-64-linux", "x86-64-linux-avx2", "x86-64-linux-avx2",
                                         "x86-64-linux-avx512_skylake", "x86-64-linux-avx512_zen4"},
                                        random);
  Target target = backend::make_target(name, 1);
  target.processor = cost::simulated;
  target.at_hand = false;
  if (target.gpu) target.gpu = backend::usual_gpu(target.is_cuda());
  return draw_sizes(target, random);
}

Target SimulatedMachine::draw_sizes(Target architecture, std::mt19937_64& random) {
  if (architecture.gpu) {
    runtime::DeviceInfo& gpu = *architecture.gpu;
    gpu.units = static_cast<int>(between(8, 150, random));
    gpu.unit_shared_bytes = one_of({64, 100, 164, 228}, random) << 10;
    gpu.warp = gpu.isa != "cuda" && random() % 3 == 0 ? 64 : 32;
    return architecture;
  }
  const Core& core = draw_core(architecture, random);
  architecture.threads = one_of({1, 1, 2, 2, 2, 4, 4, 6, 8, 16, 32, 64}, random);
  architecture.l1_bytes = std::llround(core.l1_kib * one_of({0.5, 1.0, 1.0, 1.0, 1.0, 2.0}, random)) << 10;
  architecture.l2_bytes = std::llround(core.l2_kib * one_of({0.5, 1.0, 1.0, 2.0}, random)) << 10;
  return architecture;
}

SimulatedMachine::SimulatedMachine(const Target& target, std::mt19937_64& random) : target_(target) {
  if (target_.gpu) {
    runtime::DeviceInfo& gpu = *target_.gpu;
    hertz_ = between(1.1e9, 2.4e9, random);
    gpu.name = cost::simulated;
    gpu.l2_bytes = std::llround(between(2, 50, random)) << 20;
    gpu.gflops = 1e-9 * hertz_ * gpu.units * one_of({128, 256}, random);
    gpu.memory_gbps = gpu.units * between(7, 22, random);
    hardware_ = describe_hardware(target_);
    return;
  }
  const cost::Fields core = core_fields(draw_core(target, random), target.lanes);
  multiply_adds_ = cost::number_in(core, "core.multiply_adds").value_or(0);
  loads_ = cost::number_in(core, "core.loads").value_or(0);
  latency_ = cost::number_in(core, "core.latency").value_or(0);
  window_ = cost::number_in(core, "core.window").value_or(0);
  hertz_ = between(1.5e9, 4.5e9, random);
  l3_bytes_ = static_cast<double>(target.l2_bytes) * std::exp2(std::round(between(2, 7, random)));
  memory_rate_ = between(3, 12, random) * std::pow(target.threads, 0.6);
  hardware_ = describe_hardware(target);
  hardware_.insert(hardware_.end(), core.begin(), core.end());
  hardware_.insert(hardware_.end(), {{"name", std::string(cost::simulated)},
                                     {"l1_kib", static_cast<double>(target.l1_bytes) / 1024},
                                     {"l2_kib", static_cast<double>(target.l2_bytes) / 1024},
                                     {"l3_kib", l3_bytes_ / 1024},
                                     {"gflops", 1.7e-9 * hertz_ * multiply_adds_ * target.lanes * target.threads},
                                     {"memory_gbps", 1e-9 * hertz_ * memory_rate_}});
}

// The cycle model counts for one typical core. This prices the same counts with this core's pipes and memory.
double SimulatedMachine::cycles_for_each_vector(const cost::Fields& derived) const {
  const auto get = [&](const char* name) { return cost::number_in(derived, name).value_or(0); };
  const auto overlapped = [overlap = window_ / (window_ + 40)](double a, double b) {
    return std::max(a, b) + (1 - overlap) * std::min(a, b);
  };
  const double spills =
      std::max(get("tile.live") - 1, 0.0) * target_.registers / (get("tile.vectors") * get("tile.rows"));
  const double fetches = get("tile.loads") + 2 * (get("tile.gathers") + spills);
  const double issued = (get("tile.operations") + get("tile.integers") + fetches) / std::min(2 + window_ / 80, 6.0);
  const double waiting = get("tile.chains") > 0 ? latency_ / get("tile.chains") : 0;
  const double step =
      std::max({overlapped(get("tile.operations") / multiply_adds_, fetches / loads_), issued, waiting});
  const double inner = get("loop.inner") * step / std::max(get("loop.step"), 0.01);
  const double outer = (get("loop.cycles") - get("loop.inner")) * 4 / (multiply_adds_ + loads_);
  const double compute = (inner + outer) * (1 + get("tile.loop_code") / 4000);

  constexpr double line = 64;
  const double l2_rate = 12 * multiply_adds_ * std::sqrt(target_.lanes / 4.0);
  const bool is_in_l3 = get("memory.whole_l2") * static_cast<double>(target_.l2_bytes) < l3_bytes_ / 2;
  const double far_rate = std::min(memory_rate_ / get("tasks.threads"), 10.0) * (is_in_l3 ? 2 : 1);
  const double memory =
      get("loop.cycles") * (get("memory.l1_sets") * line / l2_rate + get("memory.l2") * line / far_rate +
                            4 * get("memory.pages") + get("rows.waiting"));
  return overlapped(compute, memory) + 0.25 * std::min(compute, memory);
}

double SimulatedMachine::seconds(const backend::Kernel& kernel, const cost::Fields& derived) const {
  const auto get = [&](const char* name) { return cost::number_in(derived, name).value_or(0); };
  const double points = std::max(kernel.points(kernel.all_axes()), 1.0);
  if (target_.gpu) return get(backend::estimate_trait) * points / target_.gpu->units / hertz_;
  const double vectors = points / target_.lanes;
  if (kernel.unique) return get(backend::estimate_trait) * vectors / hertz_;
  const double threads = get("tasks.threads");
  const double start = threads > 1 ? backend::cpu::machine::barrier * (1 + std::log2(threads)) : 40;
  return (start + cycles_for_each_vector(derived) * vectors * get("tasks.share")) / hertz_;
}

} // namespace halograd::tuning
