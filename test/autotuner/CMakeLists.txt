halograd_add_test(autotuner_test FOLDERS . LIBRARIES test_support halograd_autotuner SQLiteCpp)
add_dependencies(autotuner_test halograd steps)
