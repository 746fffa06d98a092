#pragma once

// What the GPU's schedules and its lowering both need to know about a kernel.

#include <array>

#include "backends/kernel/kernel.h"

namespace halograd::backend::gpu {

/// The elements in a vector load or store.
inline constexpr int vector_lanes = 4;

/// Axes that are numbered as one, so that a tile fits whatever their own extents are. In a fusion group they cover one
/// part.
struct FusedAxes {
  FusedAxes(const Kernel& kernel, AxisSet set);

  int innermost() const { return axes.empty() ? -1 : axes.back(); }

  std::vector<int> axes; ///< outermost first
  std::int64_t points = 1;
  /// Each aligned run of `vector_lanes` points lies along the innermost axis, and is live or not as a whole.
  bool has_vectors = false;
};

/// Whether such runs along `axis` are aligned vectors of memory, of at most 16 bytes.
bool is_vector_access(const Kernel& kernel, const Kernel::Access& access, int axis);

/// A contraction as a batch of matrix products: each row of one factor with each column of the other.
struct Product {
  struct Factor {
    int value;
    FusedAxes own;        ///< the spatial axes that only it varies with
    bool along_reduction; ///< its elements are closest in memory along the reduction, not along `own`
    bool has_vectors;     ///< in that direction
    bool is_copied;       ///< it is f32 in global memory as it stands, and whole loads take part or do not
  };

  FusedAxes batch;
  std::array<Factor, 2> factors; ///< rows, then columns

  const Factor& rows() const { return factors[0]; }
  const Factor& columns() const { return factors[1]; }
};

struct KernelAnalysis {
  explicit KernelAnalysis(const Kernel& kernel);

  const Kernel& kernel;
  FusedAxes outputs;
  FusedAxes reduced;
  std::optional<Product> product; ///< if its factors can be staged in shared memory
  double result_bytes = 0;        ///< of all reductions at one output
  /// Whether the kernel is a scatter whose target row does not depend on the spatial axes.
  bool has_uniform_rows = false;
};

/// The reads of memory among these values.
std::vector<const Kernel::Access*> reads_among(const Kernel& kernel, const std::vector<int>& values);

// A split reduction is two kernels, with a buffer of partial results between them for each reduction.

/// Stores the partial results. The lowering offsets each part's stores by the number of outputs.
Kernel first_half(const Kernel& kernel, int split);
/// Reduces over the partial results, and makes the kernel's own stores.
Kernel second_half(const Kernel& kernel, int split);

} // namespace halograd::backend::gpu
