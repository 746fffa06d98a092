#include "autotuner/measure/runner/loaded_step.h"

#include "autotuner/measure/runner/operands.h"
#include "support/gzip.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

/// The tolerances are wide because other rounding flips a few ReLUs, and Adam magnifies gradients that are nearly zero.
/// The share of those grows with the rounding, and so the error of a change grows with its root.
constexpr double output_tolerance = 1e-3;
constexpr double change_tolerance = 5e-2;

folder::Values checked_values(const std::filesystem::path& folder, const folder::Step& step, std::size_t number) {
  if (folder::digest_of_step(folder, number) != step.digest)
    throw Error(fmt::format("{} have changed since the export; copy the folder again", folder::step_file(number, "*")));
  return nlohmann::json::from_cbor(read_unzipped(folder / folder::step_file(number, "values.gz")));
}

std::vector<float> floats(const halograd_tensor_info& info, const std::vector<std::byte>& bytes) {
  std::vector<float> values(bytes.size() / runtime::size_of(info.type));
  runtime::convert_for(info.name, info.type, bytes.data(), std::ssize(values), HALOGRAD_F32,
                       reinterpret_cast<std::byte*>(values.data()));
  return values;
}

/// `b` may be empty, for zeros. Values that are not finite count only if the other is different.
double distance(std::span<const float> a, std::span<const float> b) {
  double total = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double other = b.empty() ? 0 : b[i];
    const bool same = a[i] == other || (std::isnan(a[i]) && std::isnan(other)) || (b.empty() && !std::isfinite(a[i]));
    total += same ? 0 : (a[i] - other) * (a[i] - other);
  }
  return std::isnan(total) ? INFINITY : std::sqrt(total);
}

std::vector<float> contents(const runtime::Instance& instance, const halograd_tensor_info& info) {
  std::vector<float> values(runtime::element_count(runtime::shape_of(info)));
  instance.get(info.name, HALOGRAD_F32, values.data(), values.size());
  return values;
}

} // namespace

LoadedStep::LoadedStep(const std::filesystem::path& folder, const folder::Manifest& manifest, std::size_t number,
                       bool apart)
    : step_(manifest.steps[number]), seed_(manifest.seed),
      reference_file_(folder / folder::step_file(number, "cpu.so.gz")), values_(checked_values(folder, step_, number)),
      library_(folder / folder::step_file(number, "gpu.so.gz"), values_, apart), program_(library_.program()),
      inputs_((folder / folder::step_file(number, "inputs")).string()), instance_(program_, {.seed = seed_}) {
  const auto is_absent = [&](const folder::Kernel& kernel) {
    return kernel.action < 0 || (apart && kernel.action >= entry().action_count);
  };
  if (step_.entry < 0 || step_.entry >= program_.entry_count || step_.batches < 1 ||
      step_.batches > folder::most_batches || std::ranges::any_of(step_.kernels, is_absent))
    throw Error(fmt::format("{} does not match the step's library", folder::manifest_file));
  batches_.resize(step_.batches);
  std::size_t used = 0;
  for (std::vector<const void*>& batch : batches_) {
    for (const halograd_port& port : std::span(entry().inputs, entry().input_count)) {
      batch.push_back(inputs_.data() + used);
      used += runtime::aligned(port.place.bytes);
    }
  }
  if (used != inputs_.size()) throw Error(fmt::format("the inputs of step '{}' are damaged", step_.name));
  // An optimizer's state is zero at first, which would hide a candidate that reads it wrongly.
  for (std::size_t batch = 0; apart && batch < batches_.size(); ++batch) call(instance_, batch, nullptr);
}

LoadedStep::Outputs LoadedStep::make_outputs() const {
  Outputs outputs;
  for (const halograd_port& port : std::span(entry().outputs, entry().output_count))
    outputs.emplace_back(port.place.bytes);
  return outputs;
}

void LoadedStep::call(runtime::Instance& instance, std::size_t batch, Outputs* outputs) const {
  std::vector<void*> addresses;
  for (std::size_t i = 0; outputs != nullptr && i < outputs->size(); ++i) addresses.push_back((*outputs)[i].data());
  const halograd_status status = instance.run(step_.entry, batches_[batch % batches_.size()].data(), entry().batch,
                                              outputs != nullptr ? addresses.data() : nullptr);
  if (status < HALOGRAD_OK) throw RuntimeError(status, instance.error());
  if (outputs != nullptr) instance.finish();
}

nlohmann::ordered_json LoadedStep::check() {
  const StepLibrary library(reference_file_, values_);
  runtime::Instance reference(library.program(), {.seed = seed_});
  const runtime::Instance start(library.program(), {.seed = seed_});
  double output_error = 0;
  for (std::size_t batch = 0; batch < batches_.size(); ++batch) {
    Outputs got = make_outputs();
    Outputs expected = make_outputs();
    call(instance_, batch, &got);
    call(reference, batch, &expected);
    for (std::size_t i = 0; i < got.size(); ++i) {
      const halograd_tensor_info& info = entry().outputs[i].info;
      if (!runtime::is_float(info.type)) continue;
      const double size = std::max(distance(floats(info, expected[i]), {}), 1e-6);
      output_error = std::max(output_error, distance(floats(info, got[i]), floats(info, expected[i])) / size);
    }
  }
  std::pair<double, std::string> worst;
  for (const halograd_stored_tensor& tensor : reference.tensors()) {
    // A metric's `excess` is the rounding error of its total, so the two need not agree on it.
    if (!runtime::is_float(tensor.info.type) || tensor.is_frozen != 0 ||
        std::string_view(tensor.info.name).ends_with(".excess"))
      continue;
    const std::vector<float> expected = contents(reference, tensor.info);
    const double change =
        std::max({distance(expected, contents(start, tensor.info)), 1e-4 * distance(expected, {}), 1e-6});
    worst = std::max(worst, {distance(contents(instance_, tensor.info), expected) / change, tensor.info.name});
  }
  return {{"agrees", output_error <= output_tolerance + 4 * values_.noise &&
                         worst.first <= change_tolerance + 4 * std::sqrt(values_.noise)},
          {"output_error", output_error},
          {"change_error", worst.first},
          {"worst_tensor", worst.second}};
}

double LoadedStep::median_call(runtime::Instance& instance, bool waits) const {
  Outputs outputs = make_outputs();
  const auto burst = [&](int calls) {
    const double start = now();
    for (int i = 0; i < calls; ++i) call(instance, i, waits ? &outputs : nullptr);
    instance.finish();
    return (now() - start) / calls;
  };
  burst(1);
  const int calls = static_cast<int>(std::clamp(0.02 / burst(1), 1.0, 200.0));
  std::vector<double> samples;
  for (const double end = now() + 0.3; samples.size() < 3 || now() < end;) samples.push_back(burst(calls));
  return 1e6 * median(samples);
}

nlohmann::ordered_json LoadedStep::time() {
  // Timing trains, so it has its own instances. Otherwise `operands` would come from an overfitted network.
  runtime::Instance usual(program_, {.seed = seed_}, {.device = instance_.engine().device()});
  nlohmann::ordered_json times = {{"step_us", median_call(usual, true)}, {"queued_step_us", median_call(usual, false)}};
  if (usual.engine().device()->info().isa != "cuda") return times;
  runtime::Instance plain(program_, {.seed = seed_, .plain_launches = 1});
  times["plain_launches_step_us"] = median_call(plain, true);
  return times;
}

std::string LoadedStep::operands(int action, const std::vector<protocol::Buffer>& buffers) {
  std::vector<bool> wanted;
  wanted.reserve(buffers.size());
  for (const protocol::Buffer& buffer : buffers) wanted.push_back(buffer.read);
  return capture_operands(instance_, step_.entry, batches_.back().data(), entry().batch, action, wanted);
}

} // namespace halograd::tuning
