# Libraries for other systems, built with those systems' toolchains and run under emulators.
halograd_add_test(platform_test FOLDERS . SOURCES ../support/operators.cpp LIBRARIES test_support nlohmann_json::nlohmann_json
                  TIMEOUT 2400)
add_dependencies(platform_test halograd steps finetune)

# These targets only give them this project's warnings.
add_library(platform_apps OBJECT app/predict_all.c)
halograd_configure(platform_apps)
target_link_libraries(platform_apps PRIVATE halograd::runtime)
