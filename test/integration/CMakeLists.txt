# halograd in other projects and on other machines. These tests build programs while they run.
halograd_add_test(integration_test FOLDERS .
  LIBRARIES halograd::dsl halograd::runtime fmt::fmt nlohmann_json::nlohmann_json SQLiteCpp
  TIMEOUT 2400) # one of them builds all of halograd
add_dependencies(integration_test halograd steps)
target_compile_definitions(integration_test PRIVATE CMAKE="${CMAKE_COMMAND}" CPACK="${CMAKE_CPACK_COMMAND}")

# This target only gives it this project's warnings.
add_library(replay OBJECT replay.c)
halograd_configure(replay)
target_link_libraries(replay PRIVATE halograd::runtime)

add_subdirectory(tutorial)
