set(generated "${halograd_BINARY_DIR}/generated")
add_custom_command(
  OUTPUT "${generated}/model_generated.h"
  COMMAND "${FLATC}" --cpp --scoped-enums -o "${generated}" "${CMAKE_CURRENT_SOURCE_DIR}/import/model.fbs"
  DEPENDS import/model.fbs
  VERBATIM)

add_library(halograd_dsl STATIC
  digest.cpp error.cpp files.cpp gzip.cpp interpreter.cpp tensor.cpp types.cpp
  autodiff/derivatives.cpp autodiff/grad.cpp autodiff/row_gradient.cpp autodiff/transpose_read.cpp
  import/apply.cpp import/arithmetic.cpp import/graph.cpp import/images.cpp import/model_file.cpp import/model_step.cpp
  import/operator_names.cpp import/rewrite.cpp import/settings.cpp import/shapes.cpp import/slices.cpp
  import/norms.cpp import/structure.cpp import/support.cpp import/weights.cpp
  "${generated}/model_generated.h"
  ir/affine.cpp ir/bounds.cpp ir/expr.cpp ir/intern.cpp ir/node.cpp ir/op.cpp ir/program.cpp ir/rewrite.cpp
  ir/simplify.cpp
  library/attention.cpp library/contractions.cpp library/convolution.cpp library/distinct.cpp library/lexicon.cpp
  library/losses.cpp library/metrics.cpp library/nn.cpp library/normalization.cpp library/optimizers.cpp
  library/random.cpp library/reductions.cpp library/shapes.cpp library/shortlist.cpp library/sparse.cpp
  step/entry.cpp step/finite.cpp step/gradient_check.cpp step/minimize.cpp step/objective_gradients.cpp
  step/parameter_update.cpp step/pooling.cpp step/resolve.cpp step/scaling.cpp step/step.cpp
  step/step_data.cpp step/step_file.cpp step/step_reader.cpp step/step_writer.cpp)
add_library(halograd::dsl ALIAS halograd_dsl)
halograd_configure(halograd_dsl)
target_include_directories(halograd_dsl PUBLIC include)
target_include_directories(halograd_dsl SYSTEM PRIVATE "${generated}" "${FLATBUFFERS_INCLUDE_DIR}")
set(needed fmt::fmt xxHash::xxhash ZLIB::ZLIB)
target_link_libraries(halograd_dsl PRIVATE ${needed} nlohmann_json::nlohmann_json)

# For users' programs outside this build, which then need none of those libraries' development files.
add_library(halograd_dsl_shared SHARED $<TARGET_OBJECTS:halograd_dsl>)
halograd_configure(halograd_dsl_shared)
set_target_properties(halograd_dsl_shared PROPERTIES OUTPUT_NAME halograd_dsl LINKER_LANGUAGE CXX)
target_link_libraries(halograd_dsl_shared PRIVATE ${needed})
add_dependencies(halograd_dsl_shared halograd_dsl)

file(GLOB headers CONFIGURE_DEPENDS include/halograd/*)
halograd_ship(include/halograd ${headers})
halograd_ship_source(include/halograd/half.h replacement.h strict_json.h)
