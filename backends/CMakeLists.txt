add_subdirectory(runtime)

halograd_sources(sources target kernel plan plan/blocks plan/rows schedule codegen cpu gpu link export)
add_library(halograd_backends STATIC ${sources})
halograd_configure(halograd_backends)
target_link_libraries(halograd_backends PUBLIC halograd::dsl halograd::runtime fmt::fmt
                      PRIVATE halograd::halide TBB::tbb ${CMAKE_DL_LIBS})
halograd_ship_source(link/shared_library.h target/this_machine.h)
halograd_ship(share/halograd/project export/project/CMakeLists.txt export/project/project.cmake)
