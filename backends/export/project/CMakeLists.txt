# /* The step libraries of this folder, compiled by halograd. Do not edit. */
# add_subdirectory gives a target for each NAME_library.cmake, which an app links.
cmake_minimum_required(VERSION 3.18)
if(PROJECT_NAME AND NOT CMAKE_CXX_COMPILER_LOADED)
  message(FATAL_ERROR "halograd's runtime is C++, so add CXX to the languages of project(${PROJECT_NAME}).")
endif()
project(halograd_libraries LANGUAGES C CXX)

include(halograd/project.cmake)
file(GLOB libraries CONFIGURE_DEPENDS *_library.cmake)
foreach(library IN LISTS libraries)
  include("${library}")
endforeach()
