#pragma once

// From schedules to something that the runner can time.

#include <algorithm>

#include "autotuner/measure/runner/protocol.h"
#include "autotuner/measure/step_timer.h"
#include "autotuner/store/database.h"
#include "backends/link/schedule_space.h"

namespace halograd::tuning {

/// The kernel's buffers, without their `dead` parts, which only `make_case` can know. A GPU writes nothing there.
std::vector<protocol::Buffer> describe_buffers(const backend::Kernel& kernel);
protocol::Program describe(const backend::Code& code, const std::filesystem::path& library);

/// Captures a kernel's operands from a real run of `step`, into `folder`. `reference` is its code for `target`, which
/// need not be the step's.
protocol::Case make_case(const backend::Executable& step, int kernel, StepTimer& timer, const backend::Code& reference,
                         const backend::Target& target, const std::filesystem::path& folder);

struct Candidate {
  Measurement measurement; ///< so far only its schedule and source, or why it did not compile
  backend::Code code;      ///< has no object if it was not compiled
  protocol::Program program;
};

/// Different decisions can give the same code on the same threads, which is not worth measuring twice.
std::string identity_of(const backend::Code& code);

/// Compiles the candidates in parallel, and links them into `library`. `compile` may throw an InternalError, which
/// becomes the candidate's failure, or return no object to leave it out.
void build_candidates(std::span<Candidate> candidates, const std::function<backend::Code(const Candidate&)>& compile,
                      const backend::Target& target, const std::filesystem::path& library);

// How two timings of one kernel are compared, wherever they were taken.

/// A schedule's time for comparing it with others. Waking another thread takes from a fraction of a microsecond to
/// several, depending on where the system has put it, so a parallel schedule is charged the worst case.
inline double with_dispatch_latency(const backend::Schedule& schedule, double seconds) {
  constexpr double worst_latency = 4e-6;
  const bool parallel = std::ranges::find(schedule, backend::Decision{"parallel", 1}) != schedule.end();
  return seconds + (parallel ? worst_latency : 0);
}

/// Whether a challenger that was timed alone is ahead of the incumbent by more than a timing's noise.
inline bool is_clearly_faster(const backend::Schedule& challenger, double seconds, const backend::Schedule& incumbent,
                              double incumbent_seconds) {
  return with_dispatch_latency(challenger, seconds) < 0.97 * with_dispatch_latency(incumbent, incumbent_seconds);
}

} // namespace halograd::tuning
