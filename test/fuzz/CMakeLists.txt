add_library(parsers STATIC parsers.cpp)
halograd_configure(parsers)
target_link_libraries(parsers PRIVATE halograd_data halograd_autotuner)

halograd_add_test(parsers_test FOLDERS . LIBRARIES data_samples model_samples parsers halograd_data
                  nlohmann_json::nlohmann_json)
add_dependencies(parsers_test halograd steps)

# ./dev fuzz builds this with Clang and the sanitizers. Otherwise it is only compiled.
if(HALOGRAD_FUZZ)
  add_executable(fuzz fuzz.cpp)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzz OBJECT fuzz.cpp)
endif()
halograd_configure(fuzz)
target_link_libraries(fuzz PRIVATE parsers)
