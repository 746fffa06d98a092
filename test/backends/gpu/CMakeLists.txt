# GPU code without a GPU. docs/guides/gpu.md says what each of these proves.

add_library(stand_in SHARED
  stand_in/driver.cpp stand_in/ptx_arithmetic.cpp stand_in/ptx_machine.cpp stand_in/ptx_parser.cpp
  stand_in/ptx_warp.cpp)
halograd_configure(stand_in)
target_compile_options(stand_in PRIVATE -O2) # it interprets PTX
set(stand_in_folder "${CMAKE_CURRENT_BINARY_DIR}/driver")
set_target_properties(stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${stand_in_folder}")

add_library(gpu_steps STATIC steps.cpp)
halograd_configure(gpu_steps)
target_link_libraries(gpu_steps PUBLIC test_support workloads)

# Cases that take their target from the environment. Each runs on PoCL, and as PTX on the stand-in.
add_executable(forms_test forms_test.cpp groups_test.cpp tensor_cores_test.cpp)
halograd_configure(forms_test)
target_link_libraries(forms_test PRIVATE test_main gpu_steps)
function(run_on_gpus name program cases)
  set(shared "HALOGRAD_CACHE=${halograd_BINARY_DIR}/test/objects" "POCL_CACHE_DIR=${halograd_BINARY_DIR}/test/pocl")
  set(targets opencl cuda)
  if(cases STREQUAL "[tensor-cores]")
    set(targets cuda)
  endif()
  foreach(target IN LISTS targets)
    add_test(NAME "${target}: ${name}" COMMAND ${program} "${cases}")
    set_tests_properties("${target}: ${name}" PROPERTIES
      ENVIRONMENT "${shared};HALOGRAD_TEST_TARGET=${target};LD_LIBRARY_PATH=${stand_in_folder}" TIMEOUT 900 LABELS "${ARGN}")
  endforeach()
endfunction()
run_on_gpus("each form of kernel" forms_test "[forms]")
run_on_gpus("fusion groups" forms_test "[groups]")
run_on_gpus("tensor cores and shared launches" forms_test "[tensor-cores]")
run_on_gpus("the small workloads" forms_test "[workloads]" slow)
run_on_gpus("operators" backends_test "[gpu-operators]" slow)
run_on_gpus("checks and awkward values" backends_test "[gpu]")

find_library(OCLGRIND_LIBRARY oclgrind-rt-icd PATH_SUFFIXES oclgrind REQUIRED)
halograd_add_test(oclgrind_test SOURCES oclgrind_test.cpp LIBRARIES gpu_steps)
target_compile_definitions(oclgrind_test PRIVATE HALOGRAD_OCLGRIND="${OCLGRIND_LIBRARY}")

halograd_add_test(gpu_test SOURCES command_test.cpp cuda_header_test.cpp fragments_test.cpp ptxas_test.cpp space_test.cpp
                  LIBRARIES test_support workloads nlohmann_json::nlohmann_json TBB::tbb)
add_dependencies(gpu_test halograd steps stand_in)
target_compile_definitions(gpu_test PRIVATE HALOGRAD_STAND_IN_DIR="${stand_in_folder}" READELF="${CMAKE_READELF}")
find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cuda_driver)
  target_include_directories(gpu_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(gpu_test PRIVATE HALOGRAD_CUDA_DRIVER="$<TARGET_FILE:CUDA::cuda_driver>")
endif()

# These tests are an app: they link generated libraries and the driver.
halograd_add_step(guarded.step SOURCES guarded_step.cpp)
add_custom_target(guarded_step DEPENDS guarded.step)
halograd_add_library(on_cpu STEP "${CMAKE_CURRENT_BINARY_DIR}/guarded.step")
halograd_add_library(on_gpu STEP "${CMAKE_CURRENT_BINARY_DIR}/guarded.step" TARGET cuda)
add_dependencies(on_cpu.update guarded_step)
add_dependencies(on_gpu.update guarded_step)
foreach(name tiny mlp cnn resnet gpt two_tower shortlist)
  halograd_add_library(${name}_cuda STEP "${halograd_BINARY_DIR}/steps/${name}.step" TARGET cuda)
  add_dependencies(${name}_cuda.update steps)
  list(APPEND workload_libraries ${name}_cuda)
endforeach()
halograd_add_test(driver_test SOURCES driver_test.cpp LIBRARIES on_cpu on_gpu ${workload_libraries} stand_in)
