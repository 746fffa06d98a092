halograd_add_test(command_test SOURCES command_test.cpp going_on_test.cpp profile_test.cpp saving_test.cpp sparse_apps_test.cpp
                  LIBRARIES halograd::dsl halograd::runtime fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(command_test halograd steps train-mlp train-shortlist train-two-tower)
target_compile_definitions(command_test PRIVATE STRIP="${CMAKE_STRIP}" READELF="${CMAKE_READELF}")

# These examples exit with 1 unless they learn.
add_test(NAME "the actor-critic example learns" COMMAND train-actor-critic)
add_test(NAME "the hash-grid example learns" COMMAND train-hash-grid)
add_test(NAME "the gpt example trains on a text and samples" COMMAND train-gpt "${halograd_SOURCE_DIR}/docs/language.md" 30)
set_tests_properties("the gpt example trains on a text and samples" PROPERTIES PASS_REGULAR_EXPRESSION "validation loss [0-4]\\.")
