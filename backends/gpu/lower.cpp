
#include <sstream>

#include <fmt/core.h>

#include "backends/codegen/arithmetic.h"
#include "backends/gpu/forms.h"
#include "backends/gpu/launch.h"
#include "backends/gpu/space.h"
#include "halograd/error.h"
#include "support/digest.h"
#include "support/files.h"

namespace halograd::backend::gpu {
namespace {

/// The stage's body in Halide's loops over blocks and threads.
Stmt in_grid(const Stage& stage) {
  Stmt body =
      hl::LetStmt::make(opaque_zero, Halide::reinterpret<std::uint32_t>(int32_variable(number_name) >> 31), stage.body);
  const std::string thread = "own" + hl::gpu_thread_name(0);
  const std::string block = "own" + hl::gpu_block_name(0);
  body = hl::LetStmt::make(thread_name, int32_variable(thread),
                           hl::LetStmt::make(block_name, int32_variable(block), body));
  const auto loop = [&](const std::string& name, std::int64_t extent, hl::ForType type) {
    body = hl::For::make(name, 0, int32(extent), type, Halide::Partition::Never, Halide::DeviceAPI::None, body);
  };
  loop(thread, stage.threads, hl::ForType::GPUThread);
  if (stage.shared_bytes > 0)
    body = allocate(shared_name, u8, stage.shared_bytes, body, 1, Halide::MemoryType::GPUShared);
  loop(block, stage.blocks, hl::ForType::GPUBlock);
  return body;
}

class Launches : public Lowered {
public:
  Launches(std::vector<Stage> stages, std::size_t own_buffers, const std::string& exact, const Target& target,
           const std::vector<std::shared_ptr<const Piece>>& pieces)
      : stages_(std::move(stages)), target_(target) {
    std::ostringstream printed;
    for (Stage& stage : stages_) {
      stage.body = in_grid(stage);
      printed << fmt::format("// {} resident, {} buffers\n", stage.resident, stage.buffers.size()) << stage.body;
    }
    text_ = printed.str();
    code_.digest = digest(fmt::format("{}.{}.{} {} {}\n{}{}", HALIDE_VERSION_MAJOR, HALIDE_VERSION_MINOR,
                                      HALIDE_VERSION_PATCH, source_revision, target.halide, exact, text_));
    for (const Stage& stage : stages_) {
      code_.stages.push_back({fmt::format("halograd_kernel_{}_{}", code_.digest, code_.stages.size()),
                              static_cast<std::int32_t>(stage.blocks), false, stage.threads,
                              static_cast<std::int32_t>(stage.shared_bytes), stage.registers});
    }
    for (std::size_t i = 0; i < pieces.size(); ++i) code_.stages[i].piece = pieces[i];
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

std::vector<std::shared_ptr<const Piece>> pieces_of(const Kernel& kernel, const Schedule& schedule,
                                                    const runtime::DeviceInfo& device) {
  const Space space(kernel, device);
  const Mapping mapping = space.mapping_of(schedule);
  if (mapping.split == 1) return {std::make_shared<Piece>(kernel, mapping, space.estimate(mapping))};
  const Kernel second = second_half(kernel, mapping.split);
  const Space finishing(second, device, {.may_split = false});
  const Mapping usual = finishing.preferred();
  return {std::make_shared<Piece>(first_half(kernel, mapping.split), mapping, space.estimate(mapping)),
          std::make_shared<Piece>(second, usual, finishing.estimate(usual))};
}

} // namespace

const Piece* Piece::refitted(const runtime::DeviceInfo& device, int threads, bool alone) const {
  if (!alone && threads == mapping.block_threads()) return this;
  const std::lock_guard lock(mutex_);
  const auto [known, is_new] = refitted_.try_emplace({threads, alone});
  if (!is_new) return known->second.get();
  Kernel own = kernel;
  own.threads = alone ? threads : 0;
  const Space space(own, device, {.may_split = false, .threads = threads, .may_be_empty = true});
  if (!space.is_empty())
    known->second = std::make_unique<Piece>(own, space.preferred(), space.estimate(space.preferred()));
  return known->second.get();
}

std::vector<Stage> stages_of(const Piece& piece, const Kernel& kernel, const Target& target) {
  const KernelAnalysis analysis(kernel);
  const Mapping& mapping = piece.mapping;
  // Compiling OpenCL may take twice as long for each loop of a launch that has barriers and a run-time length.
  const bool skips_dead = target.is_cuda() || kernel.threads == 0;

  std::vector<Stage> stages;
  if (kernel.unique)
    stages = unique_stages(kernel, mapping);
  else if (kernel.scatters)
    stages = {scatter_stage(analysis, mapping)};
  else if (mapping.has_warp_tiles() && analysis.product)
    stages = {warp_tile_stage(analysis, *analysis.product, mapping)};
  else if (mapping.staged != 0 && analysis.product)
    stages = {staged_stage(analysis, *analysis.product, mapping, skips_dead)};
  else
    stages = {direct_stage(analysis, mapping, target.is_cuda())};
  for (Stage& stage : stages)
    std::tie(stage.registers, stage.resident) = std::pair(static_cast<int>(piece.estimate.registers), mapping.resident);
  return stages;
}

std::unique_ptr<Lowered> lowered_stages(std::vector<Stage> stages, std::size_t own_buffers, const std::string& exact,
                                        const Target& target, const std::vector<std::shared_ptr<const Piece>>& pieces) {
  return std::make_unique<Launches>(std::move(stages), own_buffers, exact, target, pieces);
}

std::unique_ptr<Lowered> lower(const Kernel& kernel, const Schedule& schedule, const Target& target) try {
  std::vector<std::shared_ptr<const Piece>> pieces = pieces_of(kernel, schedule, target.gpu.value());
  std::vector<Stage> stages;
  for (const std::shared_ptr<const Piece>& piece : pieces)
    std::ranges::move(stages_of(*piece, piece->kernel, target), std::back_inserter(stages));
  if (kernel.unique || kernel.scatters) pieces.clear();
  return lowered_stages(std::move(stages), kernel.buffers.size(), kernel.text(), target, pieces);
} catch (const Halide::Error& error) {
  throw InternalError(fmt::format("lowering '{}' failed: {}\n{}", to_string(schedule), error.what(), kernel.text()));
}

std::unique_ptr<Lowered> lower_checks(const Target& target) { return lowered_stages(check_stages(), 0, "", target); }

} // namespace halograd::backend::gpu
