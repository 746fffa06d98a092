set(generated "${halograd_BINARY_DIR}/generated")
add_custom_command(
  OUTPUT "${generated}/model_generated.h"
  COMMAND "${FLATC}" --cpp --scoped-enums -o "${generated}" "${CMAKE_CURRENT_SOURCE_DIR}/import/tflite/model.fbs"
  DEPENDS import/tflite/model.fbs
  VERBATIM)

halograd_sources(sources ir autodiff ops step interpreter import import/operators import/onnx import/tflite)
add_library(halograd_dsl STATIC ${sources} "${generated}/model_generated.h")
add_library(halograd::dsl ALIAS halograd_dsl)
halograd_configure(halograd_dsl)
target_include_directories(halograd_dsl PUBLIC include)
target_include_directories(halograd_dsl SYSTEM PRIVATE "${generated}" "${FLATBUFFERS_INCLUDE_DIR}" "${PROTOZERO_INCLUDE_DIR}")
target_link_libraries(halograd_dsl PUBLIC halograd_support PRIVATE fmt::fmt nlohmann_json::nlohmann_json)

# For users' programs outside this build, which then need none of those libraries' development files.
add_library(halograd_dsl_shared SHARED $<TARGET_OBJECTS:halograd_dsl>)
halograd_configure(halograd_dsl_shared)
set_target_properties(halograd_dsl_shared PROPERTIES OUTPUT_NAME halograd_dsl LINKER_LANGUAGE CXX)
target_link_libraries(halograd_dsl_shared PRIVATE halograd_support)
add_dependencies(halograd_dsl_shared halograd_dsl)

file(GLOB headers CONFIGURE_DEPENDS include/halograd/*)
halograd_ship(include/halograd ${headers})
