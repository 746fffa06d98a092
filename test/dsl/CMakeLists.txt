halograd_add_test(dsl_test SOURCES language_test.cpp means_test.cpp refusals_test.cpp LIBRARIES test_support)
