add_executable(halograd-runner runner/main.cpp)
halograd_configure(halograd-runner)
target_link_libraries(halograd-runner PRIVATE halograd::runtime nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_library(halograd_autotuner STATIC
  database.cpp dataset.cpp evolution.cpp runner_client.cpp step_timer.cpp tuner.cpp)
halograd_configure(halograd_autotuner)
target_link_libraries(halograd_autotuner PUBLIC halograd_backends nlohmann_json::nlohmann_json
                      PRIVATE SQLite::SQLite3 TBB::tbb)
add_dependencies(halograd_autotuner halograd-runner)
