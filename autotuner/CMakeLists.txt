# What both ends of a runner use. It needs no Halide.
add_library(halograd_measuring STATIC measure/runner/operands.cpp measure/runner_client.cpp)
halograd_configure(halograd_measuring)
target_link_libraries(halograd_measuring PUBLIC halograd_support halograd::runtime fmt::fmt nlohmann_json::nlohmann_json)

add_executable(halograd-runner
  measure/runner/expectation.cpp measure/runner/folder.cpp measure/runner/loaded_step.cpp measure/runner/main.cpp
  measure/runner/server.cpp measure/runner/harness.cpp measure/runner/step_library.cpp)
halograd_configure(halograd-runner)
target_link_libraries(halograd-runner PRIVATE halograd_measuring CLI11::CLI11 ${CMAKE_DL_LIBS})
# The steps that it loads point to its engines.
target_link_options(halograd-runner PRIVATE
  "LINKER:--undefined=halograd_cpu,--export-dynamic-symbol=halograd_cpu"
  "LINKER:--export-dynamic-symbol=halograd_processor_has"
  "LINKER:--export-dynamic-symbol=halograd_cuda,--export-dynamic-symbol=halograd_opencl")
# It travels in folders of trials, whose size is limited.
target_link_options(halograd-runner PRIVATE "LINKER:--strip-debug,--as-needed")

# `halograd runner` builds this from its sources for other machines. The target only shows that they compile.
add_library(halograd_small_runner OBJECT measure/runner/small_main.cpp)
halograd_configure(halograd_small_runner)
target_link_libraries(halograd_small_runner PRIVATE halograd::runtime)
halograd_ship_source(hardware/device_tokens.h
  measure/runner/expectation.cpp measure/runner/expectation.h measure/runner/protocol.h measure/runner/server.cpp measure/runner/server.h measure/runner/small_main.cpp
  measure/runner/harness.cpp measure/runner/harness.h)

file(GLOB files CONFIGURE_DEPENDS hardware/files/*.json)
halograd_ship(share/halograd/hardware ${files})

halograd_sources(sources store hardware measure search trials corpus)
list(REMOVE_ITEM sources measure/runner_client.cpp)
add_library(halograd_autotuner STATIC ${sources})
halograd_configure(halograd_autotuner)
target_link_libraries(halograd_autotuner PUBLIC halograd_backends halograd_costmodel halograd_measuring
                      PRIVATE cpuinfo::cpuinfo SQLiteCpp TBB::tbb)
add_dependencies(halograd_autotuner halograd-runner)
