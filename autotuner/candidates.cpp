#include "autotuner/candidates.h"

#include <fmt/core.h>
#include <oneapi/tbb/parallel_for.h>

#include "autotuner/runner_client.h"
#include "halograd/error.h"
#include "halograd/files.h"

namespace halograd::tuning {

protocol::Case make_case(const backend::Executable& defaults, int kernel, int threads, StepTimer& timer,
                         const std::filesystem::path& folder) {
  const std::filesystem::path stem = folder / fmt::format("case{}", kernel);
  const backend::Code& reference = defaults.kernels()[kernel].code;
  write_file(stem, timer.operands(defaults, kernel));
  backend::link_shared({reference}, stem.string() + ".so");
  protocol::Case test{stem, {}, describe(reference, stem.string() + ".so"), threads};
  for (const backend::Kernel::Buffer& b : defaults.plan().kernels[kernel].buffers)
    test.buffers.push_back({b.elements * size_of(b.type), b.type == f32, b.read, b.written});
  return test;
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
