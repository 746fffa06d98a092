add_executable(halograd
  command/batches.cpp command/bench.cpp command/check.cpp command/checkpoint_keeper.cpp
  command/chosen_schedules.cpp command/compile.cpp command/console.cpp
  command/dsl_source.cpp command/explain.cpp command/hardware.cpp command/html_report.cpp command/job.cpp
  command/logs.cpp command/machine.cpp command/main.cpp
  command/model_learning.cpp command/model_records.cpp command/onert_flags.cpp command/onert_report.cpp
  command/outputs.cpp command/position.cpp
  command/predict.cpp command/profile.cpp command/schedules.cpp command/session.cpp command/session_data.cpp
  command/settings.cpp command/source.cpp command/train.cpp command/tune.cpp)
add_executable(halograd::halograd ALIAS halograd)
halograd_configure(halograd)
target_compile_definitions(halograd PRIVATE HALOGRAD_VERSION="${PROJECT_VERSION}")
target_link_libraries(halograd PRIVATE halograd_autotuner CLI11::CLI11)
add_dependencies(halograd halograd_dsl_shared halograd_runtime_single_threaded)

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

add_library(workloads STATIC workloads/workloads.cpp)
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
target_link_libraries(autoschedulers PRIVATE halograd_autotuner halograd::halide CLI11::CLI11)

# reproduce.py links this with each workload. The target only shows that it compiles.
add_library(benchmark_app OBJECT benchmarks/performance/app.c)
halograd_configure(benchmark_app)
target_link_libraries(benchmark_app PRIVATE halograd::runtime)

add_library(fashion_mnist STATIC common/fashion_mnist.cpp)
halograd_configure(fashion_mnist)
target_link_libraries(fashion_mnist PRIVATE ZLIB::ZLIB)

foreach(name mlp cnn)
  halograd_add_library(${name} STEP "${steps}/${name}.step")
  add_dependencies(${name}.update steps)
  add_executable(train-${name} ${name}/main.cpp)
  halograd_configure(train-${name})
  target_link_libraries(train-${name} PRIVATE ${name} fashion_mnist)
endforeach()

# add_example(<folder> <library>...): the program train-<folder>, from the folder's main.cpp. Its step.cpp gives
# each library's step.
function(add_example folder)
  string(REPLACE "_" "-" program train-${folder})
  add_executable(${folder}.generator ${folder}/step.cpp)
  halograd_configure(${folder}.generator)
  target_link_libraries(${folder}.generator PRIVATE halograd::dsl)
  foreach(library ${ARGN})
    halograd_add_step(${library}.step GENERATOR ${folder}.generator)
    halograd_add_library(${library} STEP "${CMAKE_CURRENT_BINARY_DIR}/${library}.step")
  endforeach()
  add_executable(${program} ${folder}/main.cpp)
  halograd_configure(${program})
  target_link_libraries(${program} PRIVATE ${ARGN})
endfunction()

add_example(gpt gpt)
add_example(actor_critic agent)
add_example(hash_grid hash_grid)

add_example(two_tower two_tower_sum two_tower_mean)
target_sources(train-two-tower PRIVATE two_tower/ratings.cpp)
target_link_libraries(train-two-tower PRIVATE halograd_text_table)

add_example(shortlist reduced_softmax full_softmax)
target_sources(train-shortlist PRIVATE shortlist/alignment.cpp shortlist/corpus.cpp)
target_link_libraries(train-shortlist PRIVATE halograd_text_table)
