halograd_add_test(command_test SOURCES command_test.cpp
                  LIBRARIES halograd::dsl halograd::runtime nlohmann_json::nlohmann_json)
add_dependencies(command_test halograd steps train-mlp)
target_compile_definitions(command_test PRIVATE STRIP="${CMAKE_STRIP}" READELF="${CMAKE_READELF}")
