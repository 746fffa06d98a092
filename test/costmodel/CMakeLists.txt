halograd_add_test(costmodel_test SOURCES evaluation_test.cpp model_test.cpp records_test.cpp
                  LIBRARIES halograd_costmodel halograd::runtime fmt::fmt)
