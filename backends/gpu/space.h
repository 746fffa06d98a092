#pragma once

#include "backends/codegen/code.h"
#include "backends/gpu/estimate.h"
#include "backends/schedule/schedule.h"

namespace halograd::backend::gpu {

/// The GPU schedule space of one kernel. The first decisions pick the shape of a block, and the rest a variant of it.
/// Each decision keeps the mappings that have its value, and prefers the value of the most promising one.
class Space : public Decisions {
public:
  struct Limits {
    bool may_split; ///< without this, every schedule is a single stage
    int threads;    ///< if not 0, of every block
    bool may_be_empty;
  };

  Space(const Kernel& kernel, const runtime::DeviceInfo& device, const Limits& limits = {.may_split = true});

  bool is_empty() const { return shapes_.empty(); }
  Mapping preferred() const {
    return decide([](const Choice& choice) { return choice.preferred; });
  }

  Mapping decide(const Chooser& choose) const;
  Mapping mapping_of(const Schedule& schedule) const { return decide(replay(schedule)); }
  Estimate estimate(const Mapping& mapping) const { return estimator_(mapping); }

  void ask(const Chooser& choose) override { decide(choose); }
  Traits traits(const Schedule& schedule) override { return estimator_.traits(mapping_of(schedule)); }

private:
  /// Whether the mapping is within the hard limits of the device and of the lowering.
  bool is_legal(const Mapping& mapping) const;
  std::vector<Mapping> shapes(bool only_plausible) const;
  std::vector<int> thread_counts(std::vector<int> counts, int other_threads, bool only_plausible) const;
  std::vector<Mapping> direct_shapes(bool only_plausible) const;
  std::vector<Mapping> staged_shapes(const Product& product, bool only_plausible) const;
  std::vector<Mapping> warp_tile_shapes(const Product& product, bool only_plausible) const;
  std::vector<Mapping> other_shapes() const;
  /// The same block with each choice of the decisions that come last.
  std::vector<Mapping> variants(const Mapping& shape) const;
  /// A block that has a part to itself has few neighbours to hide its waiting, so it needs more loads in flight.
  int most_unroll() const { return analysis_.kernel.threads > 0 ? 16 : 8; }
  /// The shared memory that a block may use. With `usual`, on every GPU of its kind.
  double most_shared_bytes(bool usual) const;
  /// The plausible ones, the fastest first, except that those which only some GPUs can run come last.
  std::vector<Mapping> ranked(const std::vector<Mapping>& mappings) const;

  KernelAnalysis analysis_;
  const runtime::DeviceInfo& device_;
  Estimator estimator_;
  int threads_; ///< of every block, or 0
  int most_split_;
  std::vector<Mapping> shapes_; ///< the plausible ones, ranked
  std::vector<Mapping> legal_shapes_;
};

std::unique_ptr<Lowered> lower(const Kernel& kernel, const Schedule& schedule, const Target& target);
/// A stage for each of the runtime's actions from HALOGRAD_CHECK_INDEX on.
std::unique_ptr<Lowered> lower_checks(const Target& target);

} // namespace halograd::backend::gpu
