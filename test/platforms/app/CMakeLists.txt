# An app of SOURCES around the LIBRARIES that halograd wrote into FOLDER.
cmake_minimum_required(VERSION 3.25)
project(app C CXX)

add_subdirectory("${FOLDER}" halograd)
add_executable(program ${SOURCES})
target_link_libraries(program PRIVATE ${LIBRARIES})
if(EMSCRIPTEN)
  target_link_options(program PRIVATE -sNODERAWFS -sEXIT_RUNTIME)
elseif(MINGW)
  target_link_options(program PRIVATE -static)
endif()
