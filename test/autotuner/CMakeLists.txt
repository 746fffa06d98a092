halograd_add_test(autotuner_test FOLDERS . LIBRARIES halograd_autotuner SQLiteCpp)
add_dependencies(autotuner_test halograd steps)
