# cmake -DROOT=<source folder> -P check_quotes.cmake
#
# Fails unless every cpp and cmake block of the tutorial and the README is in one of docs/tutorial's files, verbatim.
cmake_minimum_required(VERSION 3.25)

file(GLOB files "${ROOT}/docs/tutorial/*.cpp" "${ROOT}/docs/tutorial/CMakeLists.txt")

function(check_block page block)
  foreach(file IN LISTS files)
    file(READ "${file}" code)
    string(FIND "${code}" "${block}" position)
    if(position GREATER_EQUAL 0)
      return()
    endif()
  endforeach()
  message(SEND_ERROR "${page} has a block that is in no file of docs/tutorial:\n${block}")
endfunction()

# Code is full of semicolons, so blocks are taken one at a time and never put in a list.
foreach(page README.md docs/tutorial.md)
  file(READ "${ROOT}/${page}" rest)
  set(blocks 0)
  while(rest MATCHES "\n```(cpp|cmake)\n(.*)")
    set(rest "${CMAKE_MATCH_2}")
    string(FIND "${rest}" "```" end)
    string(SUBSTRING "${rest}" 0 ${end} block)
    check_block(${page} "${block}")
    math(EXPR blocks "${blocks} + 1")
  endwhile()
  if(blocks EQUAL 0)
    message(SEND_ERROR "${page} has no code block")
  endif()
endforeach()
