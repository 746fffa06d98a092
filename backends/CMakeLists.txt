add_subdirectory(runtime)

add_library(halograd_backends STATIC
  arena.cpp compile.cpp executable.cpp kernel.cpp kernel_parser.cpp kernel_traits.cpp plan.cpp process.cpp
  program_table.cpp schedule.cpp target.cpp
  library/c_text.cpp library/header.cpp library/library.cpp library/table_source.cpp
  plan/fuse.cpp plan/inline.cpp plan/layout.cpp plan/make_kernel.cpp plan/order.cpp
  cpu/arithmetic.cpp cpu/emitter.cpp cpu/estimate.cpp cpu/lookahead.cpp cpu/lower.cpp cpu/prefetch.cpp
  cpu/space.cpp cpu/tile.cpp cpu/tiling_traits.cpp cpu/traffic.cpp cpu/unique.cpp cpu/unique_plan.cpp)
halograd_configure(halograd_backends)
target_link_libraries(halograd_backends PUBLIC halograd::dsl halograd::runtime fmt::fmt
                      PRIVATE halograd::halide TBB::tbb ${CMAKE_DL_LIBS})
