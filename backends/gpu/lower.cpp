
#include <sstream>

#include <fmt/core.h>

#include "backends/gpu/forms.h"
#include "backends/gpu/space.h"
#include "halograd/error.h"
#include "support/digest.h"
#include "support/files.h"

namespace halograd::backend::gpu {
namespace {

/// CUDA passes 4 KiB of parameters, and OpenCL promises 1 KiB.
std::size_t most_buffers(const Target& target) { return target.is_cuda() ? 510 : 125; }

class Launches : public Lowered {
public:
  /// The first `own_buffers` buffers are the kernel's. `exact` is digested too, since Halide prints floats rounded.
  Launches(std::vector<Stage> stages, std::size_t own_buffers, const std::string& exact, const Target& target)
      : stages_(std::move(stages)), target_(target) {
    std::ostringstream printed;
    for (const Stage& stage : stages_) printed << stage.body;
    text_ = printed.str();
    code_.digest = digest(fmt::format("{}.{}.{} {} {}\n{}{}", HALIDE_VERSION_MAJOR, HALIDE_VERSION_MINOR,
                                      HALIDE_VERSION_PATCH, source_revision, target.halide, exact, text_));
    for (const Stage& stage : stages_) {
      code_.stages.push_back({fmt::format("halograd_kernel_{}_{}", code_.digest, code_.stages.size()),
                              static_cast<std::int32_t>(stage.blocks), false, stage.threads,
                              static_cast<std::int32_t>(stage.shared_bytes), stage.registers});
    }
    const std::vector<Kernel::Buffer>& buffers = stages_.back().buffers;
    for (std::size_t i = own_buffers; i < buffers.size(); ++i)
      code_.partial_bytes.push_back(buffers[i].elements * size_of(buffers[i].type));
    if (buffers.size() > most_buffers(target)) {
      throw Error(fmt::format("a kernel uses {} tensors, and one for {} can take {}", buffers.size(), target.halide,
                              most_buffers(target)));
    }
  }

  void write_object(const std::filesystem::path& path) const override try {
    write_file(path, device_source(stages_, code_, target_));
  } catch (const Halide::Error& error) {
    throw InternalError(fmt::format("Halide could not generate code for {}: {}", target_.halide, error.what()));
  }

  void write_assembly(const std::filesystem::path& path) const override { write_object(path); }

private:
  std::vector<Stage> stages_;
  Target target_;
};

std::vector<Stage> stages_under(const Kernel& kernel, const Mapping& mapping, const Estimate& estimate) {
  const KernelAnalysis analysis(kernel);
  std::vector<Stage> stages;
  if (kernel.unique)
    stages = unique_stages(kernel, mapping);
  else if (kernel.scatters)
    stages = {scatter_stage(analysis, mapping)};
  else if (mapping.staged != 0 && analysis.product)
    stages = {staged_stage(analysis, *analysis.product, mapping)};
  else
    stages = {direct_stage(analysis, mapping)};
  for (Stage& stage : stages) stage.registers = static_cast<int>(estimate.registers);
  return stages;
}

std::vector<Stage> stages_of(const Kernel& kernel, const Schedule& schedule, const runtime::DeviceInfo& device) {
  const Space space(kernel, device);
  const Mapping mapping = space.mapping_of(schedule);
  if (mapping.split == 1) return stages_under(kernel, mapping, space.estimate(mapping));
  const Kernel second = second_half(kernel, mapping.split);
  const Space finishing(second, device, false);
  const Mapping usual = finishing.decide([](const Choice& choice) { return choice.preferred; });
  return {stages_under(first_half(kernel, mapping.split), mapping, space.estimate(mapping)).front(),
          stages_under(second, usual, finishing.estimate(usual)).front()};
}

} // namespace

std::unique_ptr<Lowered> lower(const Kernel& kernel, const Schedule& schedule, const Target& target) try {
  return std::make_unique<Launches>(stages_of(kernel, schedule, target.gpu.value()), kernel.buffers.size(),
                                    kernel.text(), target);
} catch (const Halide::Error& error) {
  throw InternalError(fmt::format("lowering '{}' failed: {}\n{}", to_string(schedule), error.what(), kernel.text()));
}

std::unique_ptr<Lowered> lower_checks(const Target& target) {
  return std::make_unique<Launches>(check_stages(), 0, "", target);
}

} // namespace halograd::backend::gpu
