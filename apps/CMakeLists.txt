add_subdirectory(data)
add_subdirectory(trainer)

halograd_sources(sources command command/onert)
add_executable(halograd ${sources})
add_executable(halograd::halograd ALIAS halograd)
halograd_configure(halograd)
target_compile_definitions(halograd PRIVATE HALOGRAD_VERSION="${PROJECT_VERSION}")
target_link_libraries(halograd PRIVATE halograd_autotuner halograd_data halograd_trainer CLI11::CLI11)
add_dependencies(halograd halograd_dsl_shared halograd_runtime_own_threads halograd_runtime_single_threaded)

# A module that only a launched job loads, so that the command also starts where there is no MPI.
find_package(MPI COMPONENTS C QUIET)
if(MPI_C_FOUND)
  add_library(halograd_mpi MODULE command/mpi_module.c)
  halograd_configure(halograd_mpi)
  target_include_directories(halograd_mpi PRIVATE "${halograd_SOURCE_DIR}/backends/runtime/include")
  target_link_libraries(halograd_mpi PRIVATE MPI::MPI_C)
  add_dependencies(halograd halograd_mpi)
else()
  message(STATUS "There is no MPI, so halograd will not train under mpirun")
endif()

if(NOT HALOGRAD_BUILD_EXAMPLES)
  return()
endif()

add_library(workloads STATIC workloads/sequences.cpp workloads/workloads.cpp)
halograd_configure(workloads)
target_link_libraries(workloads PUBLIC halograd::dsl)
add_executable(write-workload workloads/main.cpp)
halograd_configure(write-workload)
target_link_libraries(write-workload PRIVATE workloads)

set(steps "${halograd_BINARY_DIR}/steps")
foreach(name tiny mlp cnn resnet gpt two_tower shortlist)
  foreach(file "${steps}/${name}.step" "${steps}/${name}_small.step")
    halograd_add_step("${file}" GENERATOR write-workload)
    list(APPEND step_files "${file}")
  endforeach()
endforeach()
add_custom_target(steps ALL DEPENDS ${step_files})

add_executable(autoschedulers benchmarks/autoschedulers/main.cpp benchmarks/autoschedulers/pipeline.cpp)
halograd_configure(autoschedulers)
target_link_libraries(autoschedulers PRIVATE halograd_autotuner halograd_data halograd::halide CLI11::CLI11)

# reproduce.py links these with each workload. The target only shows that they compile.
add_library(benchmark_app OBJECT benchmarks/performance/app.c benchmarks/performance/time_app.c)
halograd_configure(benchmark_app)
target_link_libraries(benchmark_app PRIVATE halograd::runtime)

add_subdirectory(examples)
