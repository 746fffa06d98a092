#pragma once

#include <optional>
#include <string>
#include <vector>

#include "halograd/ir/op.h"

namespace halograd::backend {

/// A set of a kernel's axes.
using AxisSet = std::uint64_t;
inline AxisSet only(int axis) { return axis < 0 ? 0 : AxisSet{1} << axis; }

/// One loop nest over flat buffers, free of names, so that equal layers are tuned and compiled once.
/// At each point of the spatial axes it runs its reductions over the other axes, then makes its stores.
struct Kernel {
  struct Axis {
    std::int64_t extent;
    int count = -1; ///< if not negative, the live extent is `scale` times the i32 in this buffer
    std::int64_t scale = 1;
  };
  struct Buffer {
    DType type;
    std::int64_t elements;
    bool read = false;
    bool written = false;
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
    int axis = -1;       ///< of an index
    int access = -1;     ///< of a read of memory
    int reduction = -1;  ///< of a read of a finished reduction
    AxisSet axes = 0;    ///< what it varies with
    bool no_nan = false; ///< of a product: it is zero wherever its first factor is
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
  bool scatters = false; ///< the one store adds, at every point of all axes
  bool patches = false;  ///< it replaces rows of a table, so it must store nothing past a count
  std::optional<Unique> unique;
  bool serial = false; ///< it is a link of a chain, whose threads are busy with other slices

  int rank() const { return static_cast<int>(axes.size()); }
  AxisSet all_axes() const { return only(rank()) - 1; }
  AxisSet spatial_axes() const { return only(spatial) - 1; }
  AxisSet reduced_axes() const { return all_axes() & ~spatial_axes(); }
  /// The product of the extents, as a double so that it cannot overflow.
  double points(AxisSet set) const;
  AxisSet axes_of(const Access& access) const;
  /// Fills in `Value::axes`.
  void note_dependence();
  /// Whether a step along `axis` moves to the next element of memory.
  bool is_contiguous(const Access& access, int axis) const;

  /// The values needed at each point of the reduction, and those needed after it.
  std::vector<int> inner_values() const;
  std::vector<int> outer_values() const;
  /// The two values whose product is summed, if the kernel does just that and uses some of them many times.
  std::vector<int> factors() const;

  /// The fewest values that are all finite only if all watched stores are.
  std::vector<int> watched_values() const;

  /// The accesses that take rows, chosen by data, of a table that is too large to stay near the core.
  std::vector<int> lookups() const;

  /// "contraction", "reduction", "scatter", "unique", "patch", "map" or "scalar".
  std::string type() const;
  /// Such as "64x256 over 784".
  std::string shape_text() const;
  /// Arithmetic operations in one run.
  double flops() const;
  /// All that schedules depend on, and so what they are filed under. It leaves out how NaN and infinity are treated.
  std::string text() const;
  /// That too. Kernels are equal when these are.
  std::string identity() const;
};

/// The kernel with this `text()`. Throws an Error for any other text.
Kernel parse_kernel(const std::string& text);

} // namespace halograd::backend
