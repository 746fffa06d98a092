# The tutorial's own project, built as it stands but with this project's warnings. It finds the targets of this build.
file(WRITE "${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/halograd-config.cmake" "")
add_subdirectory("${halograd_SOURCE_DIR}/docs/tutorial" project)
foreach(target rings.generator train-rings)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wno-missing-field-initializers
                         $<$<BOOL:${HALOGRAD_WERROR}>:-Werror>)
endforeach()

add_test(NAME "the tutorial's app learns, saves and loads" COMMAND train-rings)

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
set(check_manual Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/check_manual.py")
set(docs "${halograd_SOURCE_DIR}/docs")
set(search_paths "PATH=path_list_prepend:$<TARGET_FILE_DIR:halograd>"
                 "PYTHONPATH=path_list_prepend:${halograd_BINARY_DIR}/python-test") # where ./dev puts NumPy

foreach(page guides/train guides/tune guides/ship guides/bring-a-model guides/fine-tune guides/sequences
             guides/types guides/languages internals/one-kernel)
  list(APPEND pages "${docs}/${page}.md")
  set(name "the manual's commands in ${page} run and print what it shows")
  add_test(NAME "${name}" COMMAND ${check_manual} run "${docs}/${page}.md")
  set_tests_properties("${name}" PROPERTIES TIMEOUT 300 ENVIRONMENT "HALOGRAD_CACHE=${halograd_BINARY_DIR}/test/objects"
                       ENVIRONMENT_MODIFICATION "${search_paths}")
endforeach()

list(FILTER pages EXCLUDE REGEX fine-tune) # it quotes no code
add_test(NAME "the manual quotes code that is built"
         COMMAND ${check_manual} quotes "${halograd_SOURCE_DIR}/README.md" "${docs}/tutorial.md" ${pages}
                 "${docs}/guides/browser.md")
add_test(NAME "the manual's links lead somewhere" COMMAND ${check_manual} links)
add_test(NAME "the manual's generated reference is current"
         COMMAND Python3::Interpreter "${docs}/reference/generate.py" --check --command "$<TARGET_FILE:halograd>")
