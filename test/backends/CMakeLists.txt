halograd_add_test(backends_test FOLDERS plan schedule codegen cpu SOURCES ../support/operators.cpp ../support/process_test.cpp
                  LIBRARIES test_support workloads)
add_test(NAME "each folder includes only from those before it"
         COMMAND "${CMAKE_COMMAND}" "-DROOT=${halograd_SOURCE_DIR}" -P "${CMAKE_CURRENT_SOURCE_DIR}/include_order.cmake")
add_subdirectory(gpu)
add_subdirectory(runtime)
