add_library(data_samples STATIC data/data_samples.cpp)
halograd_configure(data_samples)
target_link_libraries(data_samples PUBLIC halograd::dsl fmt::fmt PRIVATE libzip::zip)

halograd_add_test(apps_test FOLDERS data trainer command examples
                  LIBRARIES data_samples finetune_model model_samples halograd_data nlohmann_json::nlohmann_json)
add_dependencies(apps_test halograd steps finetune train-mlp train-shortlist train-two-tower)
target_compile_definitions(apps_test PRIVATE STRIP="${CMAKE_STRIP}" READELF="${CMAKE_READELF}")

# These examples exit with 1 unless they learn.
add_test(NAME "the actor-critic example learns" COMMAND train-actor-critic)
add_test(NAME "the hash-grid example learns" COMMAND train-hash-grid)
add_test(NAME "the stream example learns" COMMAND train-stream)
add_test(NAME "the springs example learns" COMMAND train-springs)
add_test(NAME "the Poisson example reaches its residual" COMMAND train-poisson)
add_test(NAME "the gpt example trains on a text and samples" COMMAND train-gpt "${halograd_SOURCE_DIR}/docs/reference/language.md" 30)
set_tests_properties("the gpt example trains on a text and samples" PROPERTIES PASS_REGULAR_EXPRESSION "validation loss [0-4]\\.")
