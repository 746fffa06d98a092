add_library(halograd_text_table STATIC cells.cpp table_layout.cpp text_table.cpp)
halograd_configure(halograd_text_table)
target_link_libraries(halograd_text_table PUBLIC halograd::dsl fmt::fmt PRIVATE csv::csv)

# Arrays, batches of them, and IDX files: all that a small app needs, so it is compiled apart from the other readers.
add_library(halograd_dataset STATIC array.cpp dataset.cpp idx.cpp open_file.cpp)
halograd_configure(halograd_dataset)
target_link_libraries(halograd_dataset PUBLIC halograd::dsl halograd::runtime fmt::fmt)

# The other file formats, and the matching of arrays and columns to inputs. It needs no Halide.
add_library(halograd_data STATIC
  binding.cpp column_roles.cpp columns.cpp data_file.cpp earlier_table.cpp entry_inputs.cpp names.cpp
  numpy.cpp preparation.cpp raw.cpp table.cpp)
halograd_configure(halograd_data)
target_link_libraries(halograd_data PUBLIC halograd_dataset
                      PRIVATE halograd_text_table libzip::zip nlohmann_json::nlohmann_json)
