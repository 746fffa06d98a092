#include "autotuner/measure/candidates.h"

#include <cstring>

#include <fmt/core.h>
#include <oneapi/tbb/parallel_for.h>

#include "halograd/error.h"
#include "support/files.h"

namespace halograd::tuning {

namespace {

/// The places along `axis` before the next outer axis takes a step. Rows may be padded, so that can exceed its extent.
std::int64_t places_along(const backend::Kernel& kernel, const backend::Kernel::Access& access, int axis) {
  const std::int64_t stride = access.strides[axis];
  const std::int64_t extent = kernel.axes[axis].extent;
  for (const std::int64_t outer : access.strides) {
    if (outer % stride == 0 && outer / stride > extent && outer / stride < 2 * extent) return outer / stride;
  }
  return extent;
}

void note_dead_parts(std::vector<protocol::Buffer>& buffers, const backend::Kernel& kernel,
                     const std::string& operands) {
  std::vector<std::size_t> offsets = {0};
  for (const protocol::Buffer& buffer : buffers) offsets.push_back(offsets.back() + (buffer.read ? buffer.bytes : 0));
  for (int axis = 0; axis < kernel.spatial && !kernel.is_assigning_scatter; ++axis) {
    const backend::Kernel::Axis& a = kernel.axes[axis];
    if (a.count < 0) continue;
    std::int32_t count = 0;
    std::memcpy(&count, &operands[offsets[a.count]], sizeof count);
    for (const backend::Kernel::Store& store : kernel.stores) {
      const backend::Kernel::Access& access = kernel.accesses[store.access];
      if (access.strides[axis] > 0)
        buffers[access.buffer].dead.push_back(
            {access.strides[axis], places_along(kernel, access, axis), count * a.scale});
    }
  }
}

} // namespace

std::vector<protocol::Buffer> describe_buffers(const backend::Kernel& kernel) {
  std::vector<protocol::Buffer> buffers;
  for (const backend::Kernel::Buffer& b : kernel.buffers)
    buffers.push_back({b.elements * size_of(b.type),
                       size_of(b.type),
                       is_float(b.type),
                       b.read,
                       b.written,
                       false,
                       {},
                       b.type == bf16});
  for (const int lookup : kernel.lookups()) buffers[kernel.accesses[lookup].buffer].is_table = true;
  return buffers;
}

protocol::Program describe(const backend::Code& code, const std::filesystem::path& library) {
  protocol::Program program{library, {}, code.partial_bytes, code.scratch_bytes, code.source ? *code.source : ""};
  for (const backend::Code::Stage& s : code.stages)
    program.stages.push_back({s.symbol, s.tasks, s.parallel, s.threads, s.shared_bytes});
  return program;
}

protocol::Case make_case(const backend::Executable& step, int kernel, StepTimer& timer, const backend::Code& reference,
                         const backend::Target& target, const std::filesystem::path& folder) {
  const std::filesystem::path stem = folder / fmt::format("case{}", kernel);
  const std::string operands = timer.operands(step, kernel);
  write_file(stem, operands);
  backend::link_shared({reference}, target, stem.string() + ".so");
  protocol::Case test{stem, describe_buffers(step.plan().kernels[kernel]), describe(reference, stem.string() + ".so"),
                      target.threads, target.gpu ? target.halide : ""};
  note_dead_parts(test.buffers, step.plan().kernels[kernel], operands);
  return test;
}

std::string identity_of(const backend::Code& code) { return code.digest + (code.stages[0].parallel ? "p" : ""); }

void build_candidates(std::span<Candidate> candidates, const std::function<backend::Code(const Candidate&)>& compile,
                      const backend::Target& target, const std::filesystem::path& library) {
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
  if (!compiled.empty()) backend::link_shared(compiled, target, library);
}

} // namespace halograd::tuning
