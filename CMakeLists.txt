cmake_minimum_required(VERSION 3.25)
project(halograd VERSION 0.1.0 LANGUAGES C CXX)

option(HALOGRAD_BUILD_EXAMPLES "Build the workloads and example apps" ${PROJECT_IS_TOP_LEVEL})
option(HALOGRAD_BUILD_TESTS "Build the tests, which need the examples" ${PROJECT_IS_TOP_LEVEL})
option(HALOGRAD_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Configure.cmake)
include(cmake/HalogradAddLibrary.cmake)
add_subdirectory(third_party)

add_subdirectory(dsl)
add_subdirectory(backends)
add_subdirectory(autotuner)
add_subdirectory(apps)
if(HALOGRAD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
