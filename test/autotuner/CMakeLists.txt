halograd_add_test(autotuner_test SOURCES autotuner_test.cpp guide_test.cpp records_test.cpp resources_test.cpp stored_test.cpp
                  LIBRARIES halograd_autotuner SQLite::SQLite3)
add_dependencies(autotuner_test halograd steps)
