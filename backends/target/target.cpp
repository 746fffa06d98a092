#include "backends/target/target.h"

#include <Halide.h>

#include <map>
#include <mutex>

#include <fmt/format.h>

#include "backends/runtime/host/team.h"
#include "backends/runtime/system/processor.h"
#include "backends/target/instruction_sets.h"
#include "backends/target/platform.h"
#include "backends/target/this_machine.h"
#include "halograd/error.h"

namespace halograd::backend {
namespace {

using Feature = Halide::Target::Feature;

const Halide::Target& host_target() {
  static const Halide::Target host = within_flags(Halide::get_host_target(), runtime::processor_flags());
  return host;
}

/// Of the host's features, none matters to a GPU's code, so schedules hold on any host.
Halide::Target gpu_part(const Halide::Target& given) {
  if (!given.has_feature(Feature::CUDA) && !given.has_feature(Feature::OpenCL))
    throw Error(
        fmt::format("target '{}' is a GPU that halograd has no code for; use cuda or opencl", given.to_string()));
  if (given.has_feature(Feature::CUDA) && given.has_feature(Feature::OpenCL))
    throw Error(fmt::format("target '{}' names both cuda and opencl", given.to_string()));
  const std::string host = Halide::Target(given.os, given.arch, given.bits).to_string();
  if (given.has_feature(Feature::OpenCL)) return Halide::Target(host + "-opencl");
  const bool has_capability = given.to_string().find("cuda_capability") != std::string::npos;
  return Halide::Target(
      fmt::format("{}-cuda-cuda_capability_{}", host, has_capability ? given.get_cuda_capability_lower_bound() : 80));
}

void check_platform(const Halide::Target& target, std::string_view name) {
  using T = Halide::Target;
  const bool has_both = target.os == T::Linux || target.os == T::Android || target.os == T::OSX;
  const bool is_known = target.arch == T::WebAssembly
                            ? target.bits == 32 && target.os == T::WebAssemblyRuntime
                            : target.bits == 64 && ((target.arch == T::X86 && (has_both || target.os == T::Windows)) ||
                                                    (target.arch == T::ARM && (has_both || target.os == T::IOS)));
  if (!is_known) {
    throw Error(
        fmt::format("halograd has no code for target '{}'; it must start with x86-64- or arm-64- and then linux, "
                    "android or osx, or with arm-64-ios, x86-64-windows or wasm-32-wasmrt",
                    name));
  }
  if (target.has_gpu_feature() && target.os != T::Linux)
    throw Error(fmt::format("target '{}' names a GPU, which halograd supports only on Linux", name));
  if (target.has_feature(T::Simulator) && target.os != T::IOS)
    throw Error(fmt::format("target '{}' names a simulator, which only arm-64-ios has", name));
}

/// Starting a driver takes a while, so each target is looked for once.
Target gpu_target(const Halide::Target& halide) {
  static std::mutex mutex;
  static std::map<std::string, Target> known;
  const std::lock_guard lock(mutex);
  const auto [found, is_new] = known.try_emplace(halide.to_string());
  Target& target = found->second;
  if (!is_new) return target;
  target.halide = halide.to_string();
  try {
    target.gpu = runtime::open_device(target.halide)->info();
    target.processor = target.gpu->name;
  } catch (const RuntimeError& error) {
    target.gpu = usual_gpu(halide.has_feature(Feature::CUDA));
    target.processor = any_gpu;
    target.runs_here = false;
    target.obstacle = error.what();
  }
  return target;
}

} // namespace

runtime::DeviceInfo usual_gpu(bool is_cuda) {
  if (is_cuda) return {};
  return {.isa = "opencl", .block_threads = 256, .block_shared_bytes = 32 << 10};
}

Target make_target(std::string_view name, int threads) {
  if (name.find(',') != std::string_view::npos)
    throw Error(fmt::format("only 'compile' takes several targets; give those of '{}' one at a time", name));
  const std::string text = name == "cuda" || name == "opencl" ? fmt::format("host-{}", name) : std::string(name);
  // For "host-cuda", Halide would look for a GPU by means of its own.
  const std::string spelled =
      text == "host" || text.starts_with("host-") ? host_target().to_string() + text.substr(4) : text;
  if (text.empty() || !Halide::Target::validate_target_string(spelled)) {
    throw Error(fmt::format("unknown target '{}'; use host, cuda, opencl or a Halide target such as x86-64-linux-avx2, "
                            "arm-64-android, arm-64-ios, arm-64-osx, x86-64-windows or wasm-32-wasmrt",
                            name));
  }
  Halide::Target halide(spelled);
  check_platform(halide, name);
  if (halide.has_gpu_feature()) return gpu_target(gpu_part(halide));
  const Halide::Target& host = host_target();
  add_implied_features(halide);

  Target target;
  target.halide = halide.to_string();
  target.features = needed_flags(halide);
  std::vector<std::string> missing = target.features;
  std::erase_if(missing, [](const std::string& flag) { return halograd_processor_has(flag.c_str()) != 0; });
  target.runs_here = halide.arch == host.arch && halide.os == host.os && missing.empty();
  if (halide.os != host.os) {
    target.obstacle = fmt::format("this system cannot run code for {}", target.halide);
  } else if (!target.runs_here) {
    target.obstacle =
        fmt::format("this processor cannot run code for {}{}", target.halide,
                    halide.arch == host.arch ? fmt::format(" (it lacks {})", fmt::join(missing, ", ")) : "");
  }
  target.processor = this_machine::processor();
  // Code for this machine cannot use more threads than it has; code for another may.
  target.threads = target.runs_here || threads == 0 ? runtime::usable_threads(threads) : threads;
  // A page has threads only if its server sends certain headers.
  if (halide.arch == Halide::Target::WebAssembly && threads == 0) target.threads = 1;
  target.lanes = halide.natural_vector_size<float>();
  target.multiplies_pairs = std::ranges::count(target.features, "avx512_bf16") > 0;
  target.multiplies_by_lane = halide.arch == Halide::Target::ARM;
  target.registers = halide.arch == Halide::Target::ARM || halide.has_feature(Feature::AVX512) ? 32 : 16;
  if (halide.arch == host.arch && this_machine::cache_bytes(1) > 0) target.l1_bytes = this_machine::cache_bytes(1);
  if (halide.arch == host.arch && this_machine::cache_bytes(2) > 0) target.l2_bytes = this_machine::cache_bytes(2);
  return target;
}

} // namespace halograd::backend
