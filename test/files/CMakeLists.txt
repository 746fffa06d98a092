add_library(file_samples STATIC data_samples.cpp model_builder.cpp model_cases.cpp)
halograd_configure(file_samples)
target_include_directories(file_samples SYSTEM PUBLIC "${halograd_BINARY_DIR}/generated" "${FLATBUFFERS_INCLUDE_DIR}")
target_link_libraries(file_samples PUBLIC halograd::dsl fmt::fmt PRIVATE libzip::zip)

add_library(parsers STATIC parsers.cpp)
halograd_configure(parsers)
target_link_libraries(parsers PRIVATE halograd_data halograd_autotuner)

halograd_add_test(files_test SOURCES data_test.cpp model_test.cpp model_weights_test.cpp onert_test.cpp
                  parsers_test.cpp preparation_test.cpp table_test.cpp
                  LIBRARIES file_samples parsers halograd_data nlohmann_json::nlohmann_json)
add_dependencies(files_test halograd steps)

# ./dev fuzz builds this with Clang and the sanitizers. Otherwise it is only compiled.
if(HALOGRAD_FUZZ)
  add_executable(fuzz fuzz.cpp)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzz OBJECT fuzz.cpp)
endif()
halograd_configure(fuzz)
target_link_libraries(fuzz PRIVATE parsers)
