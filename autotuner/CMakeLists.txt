add_subdirectory(data)

# What both ends of a runner use. It needs no Halide.
add_library(halograd_measuring STATIC runner/operands.cpp runner_client.cpp)
halograd_configure(halograd_measuring)
target_link_libraries(halograd_measuring PUBLIC halograd_process halograd::runtime nlohmann_json::nlohmann_json)

add_executable(halograd-runner
  runner/expectation.cpp runner/folder.cpp runner/loaded_step.cpp runner/main.cpp runner/server.cpp runner/trial.cpp)
halograd_configure(halograd-runner)
target_link_libraries(halograd-runner PRIVATE halograd_measuring halograd_costmodel CLI11::CLI11 ${CMAKE_DL_LIBS})
# The steps that it loads point to its engines.
target_link_options(halograd-runner PRIVATE
  "LINKER:--undefined=halograd_cpu,--export-dynamic-symbol=halograd_cpu"
  "LINKER:--export-dynamic-symbol=halograd_processor_has"
  "LINKER:--export-dynamic-symbol=halograd_cuda,--export-dynamic-symbol=halograd_opencl")
# It travels in folders of trials, whose size is limited.
target_link_options(halograd-runner PRIVATE "LINKER:--strip-debug")

# `halograd runner` builds this from its sources for other machines. The target only shows that they compile.
add_library(halograd_small_runner OBJECT runner/small_main.cpp)
halograd_configure(halograd_small_runner)
target_link_libraries(halograd_small_runner PRIVATE halograd::runtime)
halograd_ship_source(statistics.h ../backends/shared_library.h ../backends/this_machine.h runner/device_tokens.h
  runner/expectation.cpp runner/expectation.h runner/protocol.h runner/server.cpp runner/server.h runner/small_main.cpp
  runner/trial.cpp runner/trial.h)

add_library(halograd_autotuner STATIC
  candidates.cpp database.cpp database_file.cpp description.cpp evolution.cpp exchange.cpp guide.cpp
  hardware.cpp probes.cpp remote_bench.cpp runner_pool.cpp schedule_file.cpp sqlite.cpp step_bench.cpp step_timer.cpp
  trial_export.cpp trial_import.cpp tuner.cpp unused_choices.cpp variation.cpp
  corpus/collector.cpp corpus/family.cpp corpus/survey.cpp)
halograd_configure(halograd_autotuner)
target_link_libraries(halograd_autotuner PUBLIC halograd_backends halograd_costmodel halograd_data halograd_measuring
                      PRIVATE cpuinfo::cpuinfo SQLite::SQLite3 TBB::tbb)
add_dependencies(halograd_autotuner halograd-runner)
