halograd_add_test(costmodel_test FOLDERS . LIBRARIES halograd_costmodel halograd::runtime fmt::fmt)
