add_compile_options(-O0) # tests spend their time in the libraries, and compile faster so

add_library(test_main STATIC support/main.cpp)
halograd_configure(test_main)
target_link_libraries(test_main PUBLIC Catch2::Catch2)

add_library(test_support STATIC support/attention.cpp support/compiled.cpp)
halograd_configure(test_support)
target_link_libraries(test_support PUBLIC halograd_backends Catch2::Catch2)

# halograd_add_test(<name> [FOLDERS <folder>...] [SOURCES <source>...] LIBRARIES <target>... [TIMEOUT <seconds>])
#
# One program of the Catch2 cases in the folders' files *_test.cpp, each of which is a CTest test. Tests share an object cache inside the build.
# Those with the tag [slow] run only under `./dev test --all`.
list(APPEND CMAKE_MODULE_PATH "${Catch2_DIR}")
include(Catch)
function(halograd_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT" "FOLDERS;SOURCES;LIBRARIES")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 900)
  endif()
  if(arg_FOLDERS)
    halograd_sources(cases ${arg_FOLDERS})
    list(FILTER cases INCLUDE REGEX "_test\\.cpp$")
  endif()
  add_executable(${name} ${cases} ${arg_SOURCES})
  halograd_configure(${name})
  target_link_libraries(${name} PRIVATE test_main ${arg_LIBRARIES})
  target_compile_definitions(${name} PRIVATE
    HALOGRAD_SOURCE_DIR="${halograd_SOURCE_DIR}" HALOGRAD_BINARY_DIR="${halograd_BINARY_DIR}")
  set(properties ENVIRONMENT "HALOGRAD_CACHE=${halograd_BINARY_DIR}/test/objects" TIMEOUT ${arg_TIMEOUT}
                 SKIP_REGULAR_EXPRESSION "skipped:.there.is.no")
  catch_discover_tests(${name} TEST_SPEC "~[slow]~[.]" PROPERTIES ${properties} LABELS ${name})
  # Catch warns of a selection that is empty.
  foreach(source IN LISTS cases arg_SOURCES)
    file(STRINGS ${source} tagged REGEX "slow\\]")
    if(tagged)
      catch_discover_tests(${name} TEST_SPEC "[slow]" PROPERTIES ${properties} LABELS ${name}_slow)
      break()
    endif()
  endforeach()
endfunction()

add_subdirectory(dsl)
add_subdirectory(backends)
add_subdirectory(costmodel)
add_subdirectory(autotuner)
add_subdirectory(apps)
add_subdirectory(fuzz)
add_subdirectory(integration)
add_subdirectory(platforms)
