#include "autotuner/hardware/hardware.h"

#include <cpuinfo.h>

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "autotuner/hardware/device_tokens.h"
#include "costmodel/records/fields_json.h"
#include "halograd/error.h"
#include "support/digest.h"
#include "support/process.h"
#include "support/text_file.h"

namespace halograd::tuning {
namespace {

using backend::Target;
using cost::Fields;

constexpr int file_version = 1;

std::string instruction_set(const Target& target) {
  if (target.halide.starts_with("arm")) return "neon";
  if (target.halide.starts_with("wasm")) return "simd128";
  for (const auto& [feature, name] :
       {std::pair{"-avx512-", "avx512"}, {"-avx2-", "avx2"}, {"-avx-", "avx"}, {"-sse41-", "sse4.1"}}) {
    if ((target.halide + "-").find(feature) != std::string::npos) return name;
  }
  return "sse2";
}

double two_digits(double number) { return std::stod(fmt::format("{:.1e}", number)); }

/// The GPU that `device_tokens` gave these for. What is missing or absurd stays as it is in `usual`.
runtime::DeviceInfo described_gpu(runtime::DeviceInfo usual, const Fields& hardware) {
  const auto take = [&](auto& member, const char* name, double least, double most, int unit = 1) {
    const double number = cost::number_in(hardware, name).value_or(0);
    if (number >= least && number <= most) member = static_cast<std::decay_t<decltype(member)>>(number * unit);
  };
  if (cost::word_in(hardware, "isa") == "opencl-cpu" && usual.isa == "opencl") usual.isa = "opencl-cpu";
  take(usual.capability, "capability", 30, 1000);
  take(usual.units, "compute_units", 1, 1e5);
  take(usual.warp, "warp", 1, 128);
  take(usual.block_threads, "block_threads", 32, 1024);
  take(usual.block_registers, "block_registers", 8192, 1e7);
  take(usual.block_shared_bytes, "block_shared_kib", 1, 48, 1024);
  take(usual.unit_shared_bytes, "shared_kib", 1, 1e7, 1024);
  return usual;
}

std::filesystem::path included_file(const std::string& name) {
  std::set<std::string> names;
  std::error_code none;
  for (const auto& file : std::filesystem::directory_iterator(installation() / "share/halograd/hardware", none)) {
    if (file.path().stem() == name) return file.path();
    names.insert(file.path().stem());
  }
  throw Error(fmt::format("{}: cannot read: it is neither a file nor one of {}", name, fmt::join(names, ", ")));
}

} // namespace

Fields describe_hardware(const Target& target) {
  if (target.gpu)
    return cost::parse_fields(device_tokens(*target.gpu).dump(-1, ' ', false, cost::Json::error_handler_t::replace));
  const bool detected = target.at_hand && cpuinfo_initialize();
  const bool named = detected && cpuinfo_get_packages_count() > 0 && cpuinfo_get_package(0)->name[0] != '\0';
  Fields fields = {{"isa", instruction_set(target)},
                   {"lanes", static_cast<double>(target.lanes)},
                   {"registers", static_cast<double>(target.registers)},
                   {"threads", static_cast<double>(target.threads)}};
  if (!target.at_hand) return fields;
  fields.insert(fields.begin(), {"name", named ? std::string(cpuinfo_get_package(0)->name) : target.processor});
  // The first two levels are the ones that the schedule space works with.
  fields.push_back({"l1_kib", static_cast<double>(target.l1_bytes) / 1024});
  fields.push_back({"l2_kib", static_cast<double>(target.l2_bytes) / 1024});
  if (detected && cpuinfo_get_l3_caches_count() > 0)
    fields.push_back({"l3_kib", static_cast<double>(cpuinfo_get_l3_cache(0)->size) / 1024});
  return fields;
}

Fields probe_hardware(const Target& target) {
  Fields fields = describe_hardware(target);
  if (!can_measure(target) || target.gpu) return fields; // a GPU's driver states its speed
  const double beyond_cache = std::clamp(3 * 1024 * cost::number_in(fields, "l3_kib").value_or(0), 0x1p24, 0x1p27);
  fields.push_back({"gflops", two_digits(probe_flops(target, 192) / 1e9)});
  fields.push_back({"memory_gbps", two_digits(probe_bandwidth(target, beyond_cache) / 1e9)});
  return fields;
}

std::string distinct_processor(const std::string& processor, const Fields& hardware, const Fields& known) {
  Fields lasting = cost::lasting_part(hardware);
  std::erase_if(lasting, [](const cost::Field& field) { return field.name == "threads"; }); // a key of its own
  const bool differs = std::ranges::any_of(lasting, [&](const cost::Field& field) {
    const cost::Value* other = cost::find(known, field.name);
    return other != nullptr && *other != field.value;
  });
  return differs ? fmt::format("{} as described by {:.8}", processor, digest(cost::key_of(lasting))) : processor;
}

Target filed_target(const std::string& halide, int threads, const std::string& processor, const Fields& hardware) {
  Target target = backend::make_target(halide, threads);
  target.at_hand = target.processor == processor && target.threads == threads;
  target.processor = processor;
  target.threads = threads;
  if (target.gpu) {
    if (!target.at_hand) target.gpu = described_gpu(backend::usual_gpu(target.is_cuda()), hardware);
    return target;
  }
  const auto bytes = [&](const char* name, std::int64_t otherwise) {
    const double kib = cost::number_in(hardware, name).value_or(0);
    return kib >= 1 && kib <= 1e9 ? static_cast<std::int64_t>(kib * 1024) : otherwise;
  };
  const std::int64_t l1 = bytes("l1_kib", target.at_hand ? target.l1_bytes : Target().l1_bytes);
  const std::int64_t l2 = bytes("l2_kib", target.at_hand ? target.l2_bytes : Target().l2_bytes);
  target.at_hand = target.at_hand && l1 == target.l1_bytes && l2 == target.l2_bytes;
  target.l1_bytes = l1;
  target.l2_bytes = l2;
  return target;
}

std::string hardware_text(const Hardware& hardware) {
  const cost::Json file = {{"version", file_version},
                           {"target", hardware.target.halide},
                           {"processor", hardware.target.processor},
                           {"hardware", cost::to_json(hardware.fields)}};
  return file.dump(2, ' ', false, cost::Json::error_handler_t::replace) + "\n";
}

Hardware parse_hardware(const std::string& text) {
  const cost::Json file = cost::parse_object(text);
  if (!file.contains("version") || !file["version"].is_number()) throw Error("\"version\" is missing");
  if (file["version"] != file_version) {
    throw Error(
        fmt::format("it has version {}, and this halograd reads version {}", file["version"].dump(), file_version));
  }
  for (const char* key : {"target", "processor"}) {
    if (!file.contains(key) || !file[key].is_string())
      throw Error(fmt::format("\"{}\" is missing, or is not text", key));
  }
  const Fields fields = cost::fields_in(file, "hardware", cost::most_hardware_fields);
  for (const char* key : {"threads", "l1_kib", "l2_kib", "l3_kib", "gflops", "memory_gbps"}) {
    const double number = cost::number_in(fields, key).value_or(0);
    if (cost::find(fields, key) != nullptr && (number < 1e-3 || number > 1e9))
      throw Error(fmt::format("\"{}\" must be a positive number below 1e9", key));
  }
  const double threads = cost::number_in(fields, "threads").value_or(0);
  if (threads < 1 || threads > most_threads || threads != std::floor(threads))
    throw Error(fmt::format("\"threads\" must be a whole number from 1 to {}", most_threads));
  Target target = filed_target(file["target"], static_cast<int>(threads), file["processor"], fields);
  for (const cost::Field& fixed : describe_hardware(target)) {
    const cost::Value* given = cost::find(fields, fixed.name);
    if ((fixed.name == "isa" || fixed.name == "lanes" || fixed.name == "registers") && given != nullptr &&
        *given != fixed.value) {
      throw Error(fmt::format("it says {}, but its target {} has {}", cost::to_string({{fixed.name, *given}}),
                              target.halide, cost::to_string({fixed})));
    }
  }
  if (const Target local = backend::make_target(target.halide); local.processor == target.processor) {
    target.processor = distinct_processor(target.processor, fields, describe_hardware(local));
    target.at_hand = target.at_hand && target.processor == local.processor;
  }
  return {target, fields};
}

Hardware read_hardware(const std::filesystem::path& path) {
  const std::string text = read_text(path.has_extension() || exists(path) ? path : included_file(path));
  try {
    return parse_hardware(text);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: this is not a usable hardware file: {}", path.string(), error.what()));
  }
}

} // namespace halograd::tuning
