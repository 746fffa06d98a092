// For apps without threads.

#include "backends/runtime/host/workers.h"

namespace halograd::runtime {

int usable_threads(int) { return 1; }

std::unique_ptr<Workers> start_workers(int) { return nullptr; }

} // namespace halograd::runtime
