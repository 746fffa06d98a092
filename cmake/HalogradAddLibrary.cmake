# The package has project.cmake beside this file.
find_file(halograd_project project.cmake PATHS "${CMAKE_CURRENT_LIST_DIR}" "${CMAKE_CURRENT_LIST_DIR}/../backends/export/project"
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
include("${halograd_project}")

# In a cross build, a step's program must run here, so no target of the project can make it.
function(halograd_add_host_program program)
  find_program(HALOGRAD_HOST_CXX NAMES c++ g++ clang++ NO_CMAKE_FIND_ROOT_PATH REQUIRED
               DOC "The compiler for programs that run on the machine that builds")
  get_target_property(headers halograd::dsl INTERFACE_INCLUDE_DIRECTORIES)
  set(objects "")
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    if(source MATCHES "\\.(h|hpp)$")
      continue()
    endif()
    list(LENGTH objects number)
    set(object "${program}.${number}.o")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND "${HALOGRAD_HOST_CXX}" -std=c++20 -isystem "${headers}" -MD -MF "${object}.d" -c "${source}" -o "${object}"
      DEPENDS "${source}"
      DEPFILE "${object}.d"
      VERBATIM)
    list(APPEND objects "${object}")
  endforeach()
  add_custom_command(
    OUTPUT "${program}"
    COMMAND "${HALOGRAD_HOST_CXX}" ${objects} $<TARGET_FILE:halograd::dsl> -Xlinker -rpath
            -Xlinker $<TARGET_FILE_DIR:halograd::dsl> -o "${program}"
    DEPENDS ${objects} $<TARGET_FILE:halograd::dsl>
    VERBATIM)
endfunction()

# halograd_add_step(<file> SOURCES <source>... | GENERATOR <target>)
#
# Makes a .step file with a program whose main calls halograd::step_main.
function(halograd_add_step file)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "GENERATOR" "SOURCES")
  if(arg_UNPARSED_ARGUMENTS OR (arg_SOURCES AND arg_GENERATOR) OR NOT (arg_SOURCES OR arg_GENERATOR))
    message(FATAL_ERROR "halograd_add_step(${file}) takes either SOURCES or GENERATOR")
  endif()
  cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  cmake_path(GET file STEM name)
  cmake_path(GET file PARENT_PATH folder)
  if(arg_SOURCES AND CMAKE_CROSSCOMPILING)
    set(arg_GENERATOR "${CMAKE_CURRENT_BINARY_DIR}/${name}.generator")
    halograd_add_host_program("${arg_GENERATOR}" ${arg_SOURCES})
  elseif(arg_SOURCES)
    set(arg_GENERATOR ${name}.generator)
    add_executable(${arg_GENERATOR} ${arg_SOURCES})
    target_link_libraries(${arg_GENERATOR} PRIVATE halograd::dsl)
  endif()
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${file}" COMMAND "${arg_GENERATOR}" "${file}" DEPENDS "${arg_GENERATOR}" VERBATIM)
endfunction()

# The project's compilers, as the environment variables that the command reads.
function(halograd_tool_variables result)
  set(prefix "")
  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_SYSTEM_PROCESSOR STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
    set(prefix CROSS_)
  endif()
  set(variables "${prefix}AR=${CMAKE_AR}")
  set(languages C CXX)
  set(names CC CXX)
  foreach(language name IN ZIP_LISTS languages names)
    set(command "${CMAKE_${language}_COMPILER}")
    if(NOT command)
      continue()
    endif()
    if(CMAKE_${language}_COMPILER_TARGET AND CMAKE_${language}_COMPILE_OPTIONS_TARGET)
      string(APPEND command " ${CMAKE_${language}_COMPILE_OPTIONS_TARGET}${CMAKE_${language}_COMPILER_TARGET}")
    endif()
    if(CMAKE_SYSROOT)
      string(APPEND command " --sysroot=${CMAKE_SYSROOT}")
    endif()
    list(APPEND variables "${prefix}${name}=${command}")
  endforeach()
  set(${result} "${variables}" PARENT_SCOPE)
endfunction()

# The target for a cross build's system and processor, or nothing if halograd has none.
function(halograd_cross_target result)
  halograd_toolchain_target(target)
  if(target MATCHES "^x86-64-(osx|windows)$")
    set(target ${target}-sse41 ${target}-avx2)
  elseif(target STREQUAL x86-64-android)
    set(target ${target}-sse41)
  elseif(NOT target MATCHES "^(wasm|arm-64-(linux|android|osx|ios))")
    set(target "")
  endif()
  set(${result} "${target}" PARENT_SCOPE)
endfunction()

# halograd_add_library(<name> SOURCES <source>... | STEP <file>
#                      [SCHEDULES <file> [STRICT] | DATABASE <file>] [TARGET <target>... | HARDWARE <file>]
#                      [THREADS <count> | SINGLE_THREADED] [OWN_THREADS]
#                      [WINOGRAD auto|always|never] [MAX_MEMORY <size>] [RANKS <count> [SPLIT_BATCH]]
#                      [FROZEN_TYPE f32|bf16|f16|int8|int4] [PRECISION f32|tf32|bf16] [OPTIMIZER_STATE full|bf16|int8]
#                      [WEIGHTS <file or folder>...] [FLAGS <flag of halograd compile>...])
#
# Defines the target <name>. Linking it gives an app <name>.h, lib<name>.a and, for a CPU's threads, oneTBB. From SOURCES,
# the step is written to <name>.step in the current binary folder. The library is rebuilt when the step or its schedules
# change.
function(halograd_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SINGLE_THREADED;OWN_THREADS;SPLIT_BATCH;STRICT"
                        "STEP;SCHEDULES;DATABASE;HARDWARE;THREADS;WINOGRAD;MAX_MEMORY;RANKS;FROZEN_TYPE;PRECISION;OPTIMIZER_STATE"
                        "SOURCES;TARGET;WEIGHTS;FLAGS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "halograd_add_library(${name}) does not know ${arg_UNPARSED_ARGUMENTS}")
  elseif(arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "halograd_add_library(${name}) has no value for ${arg_KEYWORDS_MISSING_VALUES}")
  elseif((arg_STEP AND arg_SOURCES) OR NOT (arg_STEP OR arg_SOURCES))
    message(FATAL_ERROR "halograd_add_library(${name}) takes either SOURCES or STEP")
  elseif(arg_SCHEDULES AND arg_DATABASE)
    message(FATAL_ERROR "halograd_add_library(${name}) takes either SCHEDULES or DATABASE")
  elseif(arg_STRICT AND NOT arg_SCHEDULES)
    message(FATAL_ERROR "halograd_add_library(${name}) takes STRICT only with SCHEDULES")
  endif()
  if(arg_SOURCES)
    set(arg_STEP "${CMAKE_CURRENT_BINARY_DIR}/${name}.step")
    halograd_add_step("${arg_STEP}" SOURCES ${arg_SOURCES})
  endif()
  cmake_path(ABSOLUTE_PATH arg_STEP)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.halograd")
  set(flags --name ${name} -o "${folder}" ${arg_FLAGS})
  set(weights "")
  foreach(path IN LISTS arg_WEIGHTS)
    cmake_path(ABSOLUTE_PATH path)
    list(APPEND flags --weights "${path}")
    if(IS_DIRECTORY "${path}")
      file(GLOB path "${path}/*.safetensors")
    endif()
    list(APPEND weights ${path})
  endforeach()
  if(arg_SCHEDULES)
    cmake_path(ABSOLUTE_PATH arg_SCHEDULES OUTPUT_VARIABLE schedules)
    list(APPEND flags --schedules "${schedules}")
  else()
    if(NOT arg_DATABASE)
      set(arg_DATABASE "${CMAKE_BINARY_DIR}/halograd.db")
    endif()
    cmake_path(ABSOLUTE_PATH arg_DATABASE OUTPUT_VARIABLE schedules)
    list(APPEND flags --db "${schedules}")
    # An empty file is an empty database, and gives the build something to watch before the first tuning.
    if(NOT EXISTS "${schedules}")
      cmake_path(GET schedules PARENT_PATH parent)
      file(MAKE_DIRECTORY "${parent}")
      file(TOUCH "${schedules}")
    endif()
  endif()
  set(machine "${arg_TARGET}")
  set(hardware_file "")
  if(arg_HARDWARE MATCHES "[./]" OR (arg_HARDWARE AND EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${arg_HARDWARE}"))
    cmake_path(ABSOLUTE_PATH arg_HARDWARE)
    set(hardware_file "${arg_HARDWARE}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${arg_HARDWARE}")
    file(READ "${arg_HARDWARE}" described)
    if(NOT arg_TARGET AND described MATCHES "\"target\"[^\"]*\"([^\"]*)")
      set(machine "${CMAKE_MATCH_1}")
    endif()
  endif()
  # A hardware file says what the processor has, and the toolchain what system it runs.
  if(CMAKE_CROSSCOMPILING AND NOT arg_TARGET AND NOT (machine AND CMAKE_SYSTEM_NAME STREQUAL "Linux"))
    halograd_cross_target(arg_TARGET)
    if(NOT arg_TARGET)
      message(FATAL_ERROR "halograd_add_library(${name}) needs a TARGET in a cross build for ${CMAKE_SYSTEM_PROCESSOR}")
    elseif(machine AND arg_TARGET MATCHES "-64-([a-z]+(-simulator)?)")
      string(REPLACE -linux -${CMAKE_MATCH_1} arg_TARGET "${machine}")
    endif()
    set(machine "${arg_TARGET}")
  endif()
  list(JOIN arg_TARGET "," arg_TARGET)
  foreach(option TARGET HARDWARE THREADS WINOGRAD MAX_MEMORY RANKS FROZEN_TYPE PRECISION OPTIMIZER_STATE
                 SINGLE_THREADED OWN_THREADS SPLIT_BATCH STRICT)
    string(TOLOWER "--${option}" flag)
    string(REPLACE "_" "-" flag ${flag})
    if(arg_${option} STREQUAL "TRUE")
      list(APPEND flags ${flag})
    elseif(arg_${option})
      list(APPEND flags ${flag} "${arg_${option}}")
    endif()
  endforeach()

  set(is_project FALSE)
  set(outputs "${folder}/lib${name}.a")
  if(machine MATCHES "^wasm|-(android|osx|ios|windows)")
    set(is_project TRUE)
    halograd_kernels_file(kernels ${name} "${folder}")
    set(outputs "${folder}/${name}_table.c" "${folder}/halograd/runtime.cpp" "${kernels}")
  endif()
  halograd_tool_variables(tools)
  add_custom_command(
    OUTPUT ${outputs} "${folder}/${name}.h"
    COMMAND ${CMAKE_COMMAND} -E env ${tools} $<TARGET_FILE:halograd::halograd> compile "${arg_STEP}" ${flags}
    DEPENDS $<TARGET_FILE:halograd::halograd> "${arg_STEP}" "${schedules}" ${hardware_file} ${weights}
    VERBATIM)
  add_custom_target(${name}.update DEPENDS ${outputs})
  if(is_project)
    if(NOT TARGET halograd_app_runtime)
      set(is_first TRUE)
    endif()
    halograd_add_compiled(${name} "${folder}" "${machine}")
    add_dependencies(${name} ${name}.update)
    if(is_first)
      add_dependencies(halograd_app_runtime ${name}.update)
    endif()
    return()
  endif()

  add_library(${name} STATIC IMPORTED GLOBAL)
  add_dependencies(${name} ${name}.update)
  file(MAKE_DIRECTORY "${folder}")
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION "${folder}/lib${name}.a"
    IMPORTED_LINK_INTERFACE_LANGUAGES CXX
    INTERFACE_INCLUDE_DIRECTORIES "${folder}"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
  if(machine MATCHES "cuda|opencl")
    target_link_libraries(${name} INTERFACE ${CMAKE_DL_LIBS})
  elseif(arg_OWN_THREADS)
    target_link_options(${name} INTERFACE -pthread)
  elseif(NOT arg_SINGLE_THREADED)
    if(NOT TARGET TBB::tbb)
      message(FATAL_ERROR "halograd_add_library(${name}) needs oneTBB (Debian's libtbb-dev), or else OWN_THREADS")
    endif()
    target_link_libraries(${name} INTERFACE TBB::tbb)
  endif()
endfunction()
