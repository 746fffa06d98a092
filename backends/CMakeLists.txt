add_subdirectory(runtime)

add_library(halograd_process STATIC process.cpp)
halograd_configure(halograd_process)
target_link_libraries(halograd_process PUBLIC halograd::dsl fmt::fmt)

add_library(halograd_backends STATIC
  arena.cpp compile.cpp executable.cpp kernel.cpp kernel_parser.cpp kernel_traits.cpp memory_limit.cpp moments.cpp plan.cpp
  program_table.cpp schedule.cpp target.cpp toolchain.cpp
  cache.cpp instruction_sets.cpp
  library/c_text.cpp library/header.cpp library/library.cpp library/shipped_source.cpp library/table_source.cpp
  plan/buckets.cpp plan/chains.cpp plan/crop.cpp plan/exact_zeros.cpp plan/fuse.cpp plan/inline.cpp plan/layout.cpp plan/lifetimes.cpp
  plan/make_kernel.cpp plan/order.cpp plan/recompute.cpp plan/shard.cpp plan/winograd.cpp
  codegen/arithmetic.cpp codegen/emitter.cpp
  cpu/estimate.cpp cpu/lookahead.cpp cpu/lower.cpp cpu/prefetch.cpp cpu/space.cpp cpu/tile.cpp cpu/tiling_traits.cpp
  cpu/traffic.cpp cpu/unique.cpp cpu/unique_plan.cpp cpu/watch.cpp
  gpu/anatomy.cpp gpu/block.cpp gpu/checks.cpp gpu/device_source.cpp gpu/direct.cpp gpu/estimate.cpp gpu/lower.cpp
  gpu/resources.cpp gpu/scatter.cpp gpu/space.cpp gpu/staged.cpp gpu/unique.cpp)
halograd_configure(halograd_backends)
target_link_libraries(halograd_backends PUBLIC halograd_process halograd::runtime
                      PRIVATE halograd::halide TBB::tbb ${CMAKE_DL_LIBS})
