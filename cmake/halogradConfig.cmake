# find_package(halograd): the targets halograd::halograd, halograd::dsl and halograd::runtime, and the functions of
# HalogradAddLibrary.cmake. The targets are for the machine that builds, also in a cross build.

if(CMAKE_VERSION VERSION_LESS 3.25)
  set(halograd_FOUND FALSE)
  set(halograd_NOT_FOUND_MESSAGE "halograd needs CMake 3.25")
  return()
endif()
if(TARGET halograd::halograd)
  return()
endif()
cmake_policy(VERSION 3.25)
enable_language(CXX) # an app in C links the C++ library too
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  enable_language(C) # of a step's tables
endif()

block()
  file(REAL_PATH "${CMAKE_CURRENT_LIST_DIR}" prefix)
  foreach(level RANGE 2)
    cmake_path(GET prefix PARENT_PATH prefix)
  endforeach()

  add_executable(halograd::halograd IMPORTED GLOBAL)
  set_target_properties(halograd::halograd PROPERTIES IMPORTED_LOCATION "${prefix}/bin/halograd")

  add_library(halograd::dsl SHARED IMPORTED GLOBAL)
  set_target_properties(halograd::dsl PROPERTIES
    IMPORTED_LOCATION "${prefix}/lib/libhalograd_dsl.so" IMPORTED_SONAME libhalograd_dsl.so)

  # Without oneTBB, an app can still have libraries for a GPU or for one thread.
  find_package(TBB QUIET GLOBAL)
  add_library(halograd::runtime STATIC IMPORTED GLOBAL)
  set_target_properties(halograd::runtime PROPERTIES
    IMPORTED_LOCATION "${prefix}/lib/libhalograd_runtime.a"
    IMPORTED_LINK_INTERFACE_LANGUAGES CXX
    INTERFACE_LINK_LIBRARIES "TBB::tbb;${CMAKE_DL_LIBS}")

  set_target_properties(halograd::dsl halograd::runtime PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include" INTERFACE_COMPILE_FEATURES cxx_std_20)
endblock()

include("${CMAKE_CURRENT_LIST_DIR}/HalogradAddLibrary.cmake")
