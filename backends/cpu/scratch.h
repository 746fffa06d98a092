#pragma once

#include "backends/cpu/tiling.h"

namespace halograd::backend::cpu {

/// What a task keeps in its thread's scratch memory: a packed panel, then packed rows, then running results. Packed
/// rows and running results lie tile by tile, so that the tiles take them from consecutive addresses.
struct Scratch {
  Scratch(const Kernel& kernel, const Tiling& tiling);

  std::int64_t rows_offset = 0;             ///< in bytes, like the next two
  std::vector<std::int64_t> result_offsets; ///< for each reduction; none if running results are in the arena
  std::int64_t bytes = 0;
  std::int64_t row_tile_elements = 0; ///< from one tile's packed rows to the next's
};

/// The elements of the broadcast factor that one task packs for one chunk, as a double so that it cannot overflow.
double packed_row_elements(const Kernel& kernel, const Tiling& tiling);

} // namespace halograd::backend::cpu
