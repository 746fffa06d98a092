add_library(model_samples STATIC import/model_builder.cpp import/model_cases.cpp)
halograd_configure(model_samples)
target_include_directories(model_samples SYSTEM PUBLIC "${halograd_BINARY_DIR}/generated" "${FLATBUFFERS_INCLUDE_DIR}" "${PROTOZERO_INCLUDE_DIR}")
target_link_libraries(model_samples PUBLIC halograd::dsl fmt::fmt)

halograd_add_test(dsl_test FOLDERS . import onnx LIBRARIES test_support model_samples halograd_data nlohmann_json::nlohmann_json)
add_dependencies(dsl_test halograd)
