halograd_add_test(dsl_test SOURCES language_test.cpp LIBRARIES test_support)
