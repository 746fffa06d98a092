#include "apps/command/job.h"

#include <dlfcn.h>

#include <algorithm>

#include <fmt/core.h>

#include "apps/command/core_share.h"
#include "apps/trainer/ranks.h"
#include "backends/runtime/host/team.h"
#include "backends/runtime/system/system.h"
#include "halograd/error.h"
#include "support/process.h"

namespace halograd::command {
namespace {

/// Open MPI and MPICH say how many ranks there are. PMIx says only that this is one, as it does for any task of Slurm.
bool is_launched() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const char* size = std::getenv(name)) return std::string_view(size) != "1";
  }
  const char* const tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  return std::getenv("PMIX_RANK") != nullptr && (tasks == nullptr || std::string_view(tasks) != "1");
}

} // namespace

Job::Job(bool alone) {
  if (alone || !is_launched()) return;
  // MPI's own modules need its symbols. It is never unloaded.
  void* const module = dlopen((installation() / "lib/libhalograd_mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (module == nullptr)
    throw Error(fmt::format("this is a rank of an MPI job, but halograd has no MPI: {}", dlerror()));
  ranks_ = reinterpret_cast<const halograd_ranks* (*)()>(dlsym(module, "halograd_join_job"))();
  leave_ = reinterpret_cast<void (*)()>(dlsym(module, "halograd_leave_job"));
  if (ranks_ == nullptr) throw Error("MPI did not start");
  if (ranks_->count == 1 && std::getenv("PMI_SIZE") != nullptr)
    throw Error("the launcher belongs to another MPI than the one that halograd was built with");
  const std::vector<int> own = allowed_cores();
  std::vector<int> users = own;
  const int neighbours = reinterpret_cast<int (*)(int*, int)>(dlsym(module, "halograd_sum_on_machine"))(
      users.data(), static_cast<int>(users.size()));
  // Ranks must have the same plan, and the plan depends on the threads.
  threads_ = static_cast<int>(std::ranges::min(
      trainer::Ranks(ranks_).all_gather(cores_of_rank(own, users, runtime::os::cpu_quota(), neighbours))));
}

void Job::finish() const {
  if (leave_ != nullptr) leave_();
}

} // namespace halograd::command
