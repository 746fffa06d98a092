halograd_add_test(backends_test
  SOURCES cases_test.cpp chains_test.cpp defaults_test.cpp maths_test.cpp memory_limit_test.cpp non_finite_test.cpp
          operators_test.cpp
          plan_test.cpp process_test.cpp random_programs_test.cpp shard_test.cpp sparse_test.cpp traits_test.cpp
          winograd_test.cpp ../support/operators.cpp
  LIBRARIES test_support workloads)
