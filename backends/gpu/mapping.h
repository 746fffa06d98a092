#pragma once

#include "backends/gpu/analysis.h"

namespace halograd::backend::gpu {

/// A GPU schedule, as the lowering reads it. Every size is a power of two.
///
///   Direct:  a block takes `threads` x `tile` outputs, and `reducers` threads divide the reduction of each.
///   Staged:  a block takes a tile of a matrix product, and passes its factors through shared memory.
///   Warp tiles: a staged product on tensor cores. A warp's threads stand in 8 rows of 4.
///   Scatter: each row of the result has one of `owners` blocks, which makes all the additions to it.
///   Unique:  blocks sort runs of `threads` keys, which are merged `ways` at a time.
struct Mapping {
  int staged = 0; ///< 1, or 2 for warp tiles
  int along = 0;  ///< neighbouring threads take neighbouring points of the reduction, and not of the outputs
  int lanes = 1;  ///< elements in a load, in the direction that neighbouring threads take
  int threads = 1;
  int tile = 1;
  int reducers = 1;
  int split = 1; ///< blocks that divide the reduction; a second stage combines their results
  int unroll = 1;

  // When staged, `threads` and `tile` are those along the columns.
  int row_threads = 1;
  int row_tile = 1;
  int chunk = 1;    ///< the steps of the reduction that are in shared memory at a time
  int overlap = 0;  ///< the chunks that are loaded ahead of the one that is used
  int resident = 1; ///< the blocks that a multiprocessor must have room for, which caps their registers

  int owners = 1;
  int ways = 2;

  bool has_warp_tiles() const { return staged == 2; }
  int block_threads() const { return threads * reducers * row_threads; }
  int output_lanes() const { return along != 0 ? 1 : lanes; }
  int reduced_lanes() const { return along != 0 ? lanes : 1; }
  /// The rows or columns of a block's tile.
  int width(int factor) const { return factor == 0 ? row_threads * row_tile : threads * tile; }
  /// The points of the reduction that a block takes in one iteration of its loop.
  int stride() const { return staged != 0 ? chunk : reducers * reduced_lanes() * unroll; }
};

/// The threads of a warp, as `mma.sync` deals a tile out to them.
inline constexpr int warp_rows = 8;
inline constexpr int warp_columns = 4;
inline constexpr int warp_threads = warp_rows * warp_columns;

/// How a block copies one factor's part of a chunk to shared memory, where it lies as [chunk][pitch]. For warp tiles it
/// is not transposed on the way, so a factor that runs along the reduction lies as [width][pitch].
struct Staging {
  Staging(const Product& product, const Mapping& mapping, int factor)
      : along_reduction(product.factors.at(factor).along_reduction), width(mapping.width(factor)),
        lanes(product.factors.at(factor).has_vectors && (along_reduction ? mapping.chunk : width) >= mapping.lanes
                  ? mapping.lanes
                  : 1),
        items(width * mapping.chunk / lanes), loads(static_cast<int>(ir::ceil_div(items, mapping.block_threads()))),
        is_by_row(mapping.has_warp_tiles() && along_reduction),
        pitch(is_by_row ? mapping.chunk + 8 : width + (along_reduction || mapping.has_warp_tiles() ? vector_lanes : 0)),
        elements(pitch * (is_by_row ? width : mapping.chunk)) {}

  bool along_reduction;
  int width;
  int lanes;
  int items; ///< loads of the whole block
  int loads; ///< of each thread
  bool is_by_row;
  int pitch; ///< padded so that a warp's threads use different banks
  int elements;
};

/// Warp tiles leave their results in shared memory, in rows this far apart, from where they are stored in order.
inline int result_pitch(const Mapping& mapping) { return mapping.width(1) + 8; }

/// How many threads' results one thread combines between two barriers.
inline constexpr int fan_in = 16;

/// The iterations of the reduction's loop in each block.
inline std::int64_t trips(const KernelAnalysis& analysis, const Mapping& mapping) {
  return ir::ceil_div(ir::ceil_div(analysis.reduced.points, mapping.stride()), mapping.split);
}

/// An upper bound on a block's shared memory. Each array is padded by up to 16 bytes.
inline double shared_bytes(const KernelAnalysis& analysis, const Mapping& m) {
  if (analysis.kernel.unique || analysis.kernel.scatters) return (analysis.kernel.unique ? 16.0 : 4.0) * m.threads;
  if (m.staged != 0 && analysis.product) {
    const int chunk = Staging(*analysis.product, m, 0).elements + Staging(*analysis.product, m, 1).elements;
    return 4.0 * (m.has_warp_tiles() ? std::max((m.overlap + 1) * chunk, m.width(0) * result_pitch(m)) : chunk) + 32;
  }
  const double results = m.tile * m.output_lanes() * m.block_threads();
  return m.reducers > 1 ? results * analysis.result_bytes + 16 * static_cast<double>(analysis.kernel.reductions.size())
                        : 0;
}

/// The blocks of the first stage, as a double so that the count cannot overflow. In a fusion group, one block does the
/// work of that many in turn, for its own part.
inline double block_count(const KernelAnalysis& analysis, const Mapping& mapping) {
  const auto cover = [](const FusedAxes& fused, int width) {
    return static_cast<double>(ir::ceil_div(fused.points, width));
  };
  if (analysis.kernel.unique) return cover(analysis.reduced, mapping.threads);
  if (mapping.staged == 0 || !analysis.product)
    return cover(analysis.outputs, mapping.width(1) * mapping.output_lanes()) * mapping.split * mapping.owners;
  const Product& product = *analysis.product;
  return cover(product.batch, 1) * cover(product.rows().own, mapping.width(0)) *
         cover(product.columns().own, mapping.width(1)) * mapping.split;
}

} // namespace halograd::backend::gpu
