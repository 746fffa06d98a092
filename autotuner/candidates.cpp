#include "autotuner/candidates.h"

#include <cstring>

#include <fmt/core.h>
#include <oneapi/tbb/parallel_for.h>

#include "autotuner/runner_client.h"
#include "halograd/error.h"
#include "halograd/files.h"

namespace halograd::tuning {

namespace {

std::vector<protocol::Buffer> describe_buffers(const backend::Kernel& kernel, const std::string& operands) {
  std::vector<protocol::Buffer> buffers;
  std::vector<std::size_t> offsets = {0};
  for (const backend::Kernel::Buffer& b : kernel.buffers) {
    buffers.push_back({b.elements * size_of(b.type), size_of(b.type), b.type == f32, b.read, b.written});
    offsets.push_back(offsets.back() + (b.read ? buffers.back().bytes : 0));
  }
  for (const int lookup : kernel.lookups()) buffers[kernel.accesses[lookup].buffer].is_table = true;
  for (int axis = 0; axis < kernel.spatial && !kernel.patches; ++axis) {
    const backend::Kernel::Axis& a = kernel.axes[axis];
    if (a.count < 0) continue;
    std::int32_t count = 0;
    std::memcpy(&count, &operands[offsets[a.count]], sizeof count);
    for (const backend::Kernel::Store& store : kernel.stores) {
      const backend::Kernel::Access& access = kernel.accesses[store.access];
      if (access.strides[axis] > 0)
        buffers[access.buffer].dead.push_back({access.strides[axis], a.extent, count * a.scale});
    }
  }
  return buffers;
}

} // namespace

protocol::Case make_case(const backend::Executable& defaults, int kernel, int threads, StepTimer& timer,
                         const std::filesystem::path& folder) {
  const std::filesystem::path stem = folder / fmt::format("case{}", kernel);
  const backend::Code& reference = defaults.kernels()[kernel].code;
  const std::string operands = timer.operands(defaults, kernel);
  write_file(stem, operands);
  backend::link_shared({reference}, stem.string() + ".so");
  return {stem, describe_buffers(defaults.plan().kernels[kernel], operands), describe(reference, stem.string() + ".so"),
          threads};
}

std::string identity_of(const backend::Code& code) { return code.digest + (code.stages[0].parallel ? "p" : ""); }

void build_candidates(std::span<Candidate> candidates, const std::function<backend::Code(const Candidate&)>& compile,
                      const std::filesystem::path& library) {
  tbb::parallel_for(std::size_t{0}, candidates.size(), [&](std::size_t i) {
    try {
      candidates[i].code = compile(candidates[i]);
    } catch (const InternalError& error) {
      candidates[i].measurement.failure = fmt::format("did not compile: {}", error.what());
    }
  });
  std::vector<backend::Code> compiled;
  for (Candidate& candidate : candidates) {
    if (candidate.code.object.empty()) continue;
    compiled.push_back(candidate.code);
    candidate.program = describe(candidate.code, library);
  }
  if (!compiled.empty()) backend::link_shared(compiled, library);
}

} // namespace halograd::tuning
