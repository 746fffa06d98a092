// In place of team.cpp, for apps without oneTBB.

#include "backends/runtime/host/team.h"

namespace halograd::runtime {

struct Team::Scheduler {};

int usable_threads(int) { return 1; }

Team::Team(int, std::byte* scratch, std::int64_t scratch_bytes)
    : threads_(1), scratch_(scratch), scratch_bytes_(scratch_bytes) {}

Team::~Team() = default;

void Team::with_workers(void (*body)(void*), void* context) { body(context); }

void Team::distribute(Job job) { note(job.stage(job.buffers, scratch_, 0, job.tasks)); }

} // namespace halograd::runtime
