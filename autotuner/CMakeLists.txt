add_executable(halograd-runner runner/expectation.cpp runner/main.cpp runner/trial.cpp)
halograd_configure(halograd-runner)
target_link_libraries(halograd-runner PRIVATE halograd::runtime nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_library(halograd_autotuner STATIC
  candidates.cpp database.cpp database_file.cpp dataset.cpp description.cpp evolution.cpp exchange.cpp guide.cpp
  hardware.cpp probes.cpp runner_client.cpp sqlite.cpp step_timer.cpp tuner.cpp variation.cpp
  corpus/collector.cpp corpus/family.cpp corpus/survey.cpp)
halograd_configure(halograd_autotuner)
target_link_libraries(halograd_autotuner PUBLIC halograd_backends halograd_costmodel nlohmann_json::nlohmann_json
                      PRIVATE cpuinfo::cpuinfo SQLite::SQLite3 TBB::tbb)
add_dependencies(halograd_autotuner halograd-runner)
