#pragma once

#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "backends/target/precision.h"
#include "halograd/ir/op.h"

namespace halograd::backend {

/// A set of a kernel's axes.
using AxisSet = std::uint64_t;
inline AxisSet only(int axis) { return axis < 0 ? 0 : AxisSet{1} << axis; }
inline bool has_axis(AxisSet set, int axis) { return (set & only(axis)) != 0; }

/// The numbers from `begin` up to `end`.
inline std::vector<int> iota_vector(int begin, std::int64_t end) {
  std::vector<int> all(end - begin);
  std::iota(all.begin(), all.end(), begin);
  return all;
}

/// One loop nest over flat buffers, free of names, so that equal layers are tuned and compiled once.
/// At each point of the spatial axes it runs its reductions over the other axes, then makes its stores.
struct Kernel {
  struct Axis {
    std::int64_t extent;
    int count = -1; ///< if not negative, the live extent is `scale` times the i32 in this buffer
    std::int64_t scale = 1;
    /// If not 0, a GPU's fusion group cuts the axis into parts of this length, and block `b` takes number
    /// `b / step % parts()` of them.
    std::int64_t part = 0;
    std::int64_t step = 0;

    std::int64_t parts() const { return part > 0 ? (extent + part - 1) / part : 1; }
    std::int64_t extent_in_part() const { return part > 0 ? part : extent; }
  };
  struct Buffer {
    DType type;
    std::int64_t elements;
    bool read = false;
    bool written = false;
    bool is_on_chip = false; ///< it is one part, in shared memory. Only the lowering of a fusion group sets this
  };
  /// The element at offset + sum of strides * axes + sum of stride * value over `indirect`.
  struct Access {
    struct Indirect {
      int value;
      std::int64_t stride;
    };
    int buffer;
    std::int64_t offset;
    std::vector<std::int64_t> strides;
    std::vector<Indirect> indirect;
  };
  /// Values refer only to earlier ones.
  struct Value {
    ir::Op op;
    DType type;
    std::vector<int> args;
    ir::Scalar constant;
    int axis = -1;       ///< set for an index
    int access = -1;     ///< set for a read of memory
    int reduction = -1;  ///< set for a read of a finished reduction
    AxisSet axes = 0;    ///< the axes that the value varies along
    bool no_nan = false; ///< set for a product that is zero wherever its first factor is
  };
  struct Reduction {
    ir::Reducer reducer;
    int value;
    int guard = -1; ///< if not negative, only points where this holds take part
  };
  struct Store {
    int access;
    int value;
    bool is_watched = false; ///< the kernel signals if it stores NaN or infinity here
  };
  /// The kernel runs over one reduced axis, and fills its store's buffer as `ir::UniqueParts` says. The store's
  /// value is the key.
  struct Unique {
    int guard;       ///< only positions where this holds take part
    ir::Range range; ///< of the key
  };

  std::vector<Axis> axes; ///< spatial, then reduced; each outermost first
  int spatial = 0;
  std::vector<Buffer> buffers;
  std::vector<Access> accesses;
  std::vector<Value> values;
  std::vector<Reduction> reductions;
  std::vector<Store> stores;
  bool scatters = false;             ///< the one store adds, at every point of all axes
  bool is_assigning_scatter = false; ///< it replaces rows of a table, so it must store nothing past a count
  std::optional<Unique> unique;
  bool serial = false; ///< it is in a fusion group, whose other threads are busy with other slices of the batch

  /// If not 0, it is in a GPU's fusion group, where one block of so many threads computes each part.
  int threads = 0;
  Precision precision = Precision::F32; ///< that tensor cores may round its factors to

  int rank() const { return static_cast<int>(axes.size()); }
  AxisSet all_axes() const { return only(rank()) - 1; }
  AxisSet spatial_axes() const { return only(spatial) - 1; }
  AxisSet reduced_axes() const { return all_axes() & ~spatial_axes(); }
  /// The product of the extents, as a double so that it cannot overflow.
  double points(AxisSet set) const;
  /// The same within one part.
  double points_in_part(AxisSet set) const;
  std::int64_t parts() const;
  AxisSet axes_of(const Access& access) const;
  /// The axes that an access's computed indices vary along.
  AxisSet indirect_axes(const Access& access) const;
  /// Fills in `Value::axes`.
  void note_dependence();
  /// Whether a step along `axis` moves to the next element of memory.
  bool is_contiguous(const Access& access, int axis) const {
    return access.strides[axis] == 1 && !has_axis(indirect_axes(access), axis);
  }

  /// `roots` and all that they are computed from, in order. With `with_indices`, that includes computed indices.
  std::vector<int> needed_for(const std::vector<int>& roots, bool with_indices = true) const;
  /// Rough vector instructions for one evaluation of these values.
  double cost(const std::vector<int>& ids) const;
  /// The values needed at each point of the reduction, and those needed after it.
  std::vector<int> inner_values() const;
  std::vector<int> outer_values() const;
  /// The two values whose product is summed, if that is the only reduction and outputs reuse a factor; else none.
  std::vector<int> factors() const;

  /// The fewest values to check for NaN and infinity: if they are finite, so are all watched stores.
  std::vector<int> watched_values() const;

  /// The accesses that take rows, chosen by data, of a table that is too large for the core's own caches.
  std::vector<int> lookups() const;

  /// "contraction", "reduction", "scatter", "unique", "patch" (an assigning scatter), "map" or "scalar".
  std::string type() const;
  /// Such as "64x256 over 784".
  std::string shape_text() const;
  /// Arithmetic operations in one run.
  double flops() const;
  /// All that schedules depend on, and so the key that they are stored under. It omits how NaN and infinity are
  /// treated.
  std::string text() const;
  /// `text()` plus the treatment of NaN and infinity. Kernels with equal identities are equal.
  std::string identity() const;
};

/// The kernel with this `text()`. Throws an Error for any other text.
Kernel parse_kernel(const std::string& text);

} // namespace halograd::backend
