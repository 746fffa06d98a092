# These tests are an app: they link generated libraries and nothing else of halograd.
halograd_add_library(classifier SOURCES steps.cpp)
halograd_configure(classifier.generator)

halograd_add_step(odd_names.step GENERATOR classifier.generator)
halograd_add_library(odd_names STEP "${CMAKE_CURRENT_BINARY_DIR}/odd_names.step")

# Scheduled for two threads whatever the machine, so that the parallel path is the one under test.
halograd_add_library(full_mlp STEP "${halograd_BINARY_DIR}/steps/mlp.step" THREADS 2)
add_dependencies(full_mlp.update steps)

halograd_add_test(library_test SOURCES library_test.cpp from_c.c LIBRARIES classifier odd_names full_mlp)
set_target_properties(library_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

# An app has one runtime, so the one with threads of its own has an app to itself.
halograd_add_library(own_mlp STEP "${halograd_BINARY_DIR}/steps/mlp.step" THREADS 2 OWN_THREADS)
add_dependencies(own_mlp.update steps)
halograd_add_test(threads_test SOURCES threads_test.cpp LIBRARIES own_mlp)
