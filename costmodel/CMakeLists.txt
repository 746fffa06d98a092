# Not the host's own, so that the command also runs on other recent processors.
set(HALOGRAD_MODEL_TARGET x86-64-linux-avx2 CACHE STRING
    "The Halide target of the cost model's own code; host is used if this machine cannot run it")

add_executable(compile-cost-network network/network.cpp)
halograd_configure(compile-cost-network)
target_link_libraries(compile-cost-network PRIVATE halograd_backends)

set(network "${CMAKE_CURRENT_BINARY_DIR}/network.halograd")
add_custom_command(
  OUTPUT "${network}/libcost_network.a" "${network}/cost_network.h"
  COMMAND ${CMAKE_COMMAND} -E env "CC=${CMAKE_C_COMPILER}" "AR=${CMAKE_AR}"
          $<TARGET_FILE:compile-cost-network> ${HALOGRAD_MODEL_TARGET} "${network}"
  DEPENDS compile-cost-network
  VERBATIM)

halograd_sources(sources records tokens training evaluation)
add_library(halograd_costmodel STATIC ${sources} network/batch.cpp network/cost_model.cpp network/cost_model_file.cpp
            "${network}/cost_network.h")
halograd_configure(halograd_costmodel)
target_include_directories(halograd_costmodel PRIVATE "${network}")
target_link_libraries(halograd_costmodel PUBLIC halograd::dsl nlohmann_json::nlohmann_json
                      PRIVATE "${network}/libcost_network.a" halograd::runtime fmt::fmt ${CMAKE_DL_LIBS})

halograd_ship(share/halograd cost.model pretrained.model corpus)
