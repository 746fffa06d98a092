# The training loop, for the command and for apps. It needs no Halide.
halograd_sources(sources .)
add_library(halograd_trainer STATIC ${sources})
halograd_configure(halograd_trainer)
target_link_libraries(halograd_trainer PUBLIC halograd_dataset nlohmann_json::nlohmann_json)
