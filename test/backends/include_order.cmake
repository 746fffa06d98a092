# Checks that each of the product's sources under ROOT includes only from its own folder and from earlier ones.
cmake_minimum_required(VERSION 3.25)

set(order
  support dsl
  backends/runtime backends/target backends/kernel backends/schedule backends/plan backends/codegen backends/cpu
  backends/gpu backends/link backends/export
  costmodel/records costmodel/tokens costmodel/network costmodel/training costmodel/evaluation
  autotuner/hardware autotuner/store autotuner/measure autotuner/search autotuner/trials autotuner/corpus
  apps/data apps/trainer apps/command apps/examples apps/workloads apps/benchmarks)
set(include_folders . support/include dsl/include backends/runtime/include)

function(position_of path result)
  foreach(folder IN LISTS order)
    if(path MATCHES "^${folder}/")
      list(FIND order "${folder}" ${result})
      return(PROPAGATE ${result})
    endif()
  endforeach()
  message(FATAL_ERROR "${path} is in none of the ordered folders")
endfunction()

set(patterns)
foreach(top support dsl backends costmodel autotuner apps)
  list(APPEND patterns "${ROOT}/${top}/*.cpp" "${ROOT}/${top}/*.c" "${ROOT}/${top}/*.h" "${ROOT}/${top}/*.hpp")
endforeach()
file(GLOB_RECURSE sources RELATIVE "${ROOT}" ${patterns})
if(NOT sources)
  message(FATAL_ERROR "there are no sources under ${ROOT}")
endif()

foreach(source IN LISTS sources)
  position_of("${source}" own)
  cmake_path(GET source PARENT_PATH beside)
  file(STRINGS "${ROOT}/${source}" includes REGEX "^ *# *include [\"<]")
  list(TRANSFORM includes REPLACE "^[^\"<]*[\"<]([^\">]*).*" "\\1")
  foreach(name IN LISTS includes)
    foreach(folder IN LISTS include_folders beside)
      cmake_path(SET header NORMALIZE "${folder}/${name}")
      if(EXISTS "${ROOT}/${header}" AND NOT IS_DIRECTORY "${ROOT}/${header}")
        position_of("${header}" included)
        if(included GREATER own)
          message(SEND_ERROR "${source} includes ${header}, from a later folder")
        endif()
      endif()
    endforeach()
  endforeach()
endforeach()
