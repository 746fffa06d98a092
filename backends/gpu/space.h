#pragma once

#include "backends/gpu/estimate.h"
#include "backends/schedule.h"

namespace halograd::backend::gpu {

/// The GPU schedule space of one kernel. It holds every legal shape of block, the most promising first. A decision
/// keeps those with its value, and prefers the value of the first that is left.
class Space : public Decisions {
public:
  /// Without `may_split`, every schedule is a single stage.
  Space(const Kernel& kernel, const runtime::DeviceInfo& device, bool may_split = true);

  Mapping decide(const Chooser& choose) const;
  Mapping mapping_of(const Schedule& schedule) const { return decide(replay(schedule)); }
  Estimate estimate(const Mapping& mapping) const { return estimator_(mapping); }

  void ask(const Chooser& choose) override { decide(choose); }
  Traits traits(const Schedule& schedule) override { return estimator_.traits(mapping_of(schedule)); }

private:
  std::vector<Mapping> direct_shapes(int most_split) const;
  std::vector<Mapping> staged_shapes(const Product& product, int most_split) const;
  std::vector<Mapping> other_shapes() const;
  /// The same block with each choice of the decisions that come last.
  std::vector<Mapping> variants(const Mapping& shape) const;
  /// The legal ones, the fastest first, except that those which only some GPUs can run come last.
  std::vector<Mapping> ranked(const std::vector<Mapping>& mappings) const;

  Anatomy anatomy_;
  const runtime::DeviceInfo& device_;
  Estimator estimator_;
  std::vector<Mapping> shapes_;
};

} // namespace halograd::backend::gpu
