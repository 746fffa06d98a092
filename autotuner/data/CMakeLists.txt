add_library(halograd_text_table STATIC cells.cpp table_layout.cpp text_table.cpp)
halograd_configure(halograd_text_table)
target_link_libraries(halograd_text_table PUBLIC halograd::dsl fmt::fmt PRIVATE csv::csv)

# Users' examples, from their files to batches. It needs no Halide.
add_library(halograd_data STATIC
  array.cpp binding.cpp column_roles.cpp columns.cpp data_file.cpp dataset.cpp earlier_table.cpp idx.cpp
  name_matching.cpp names.cpp numpy.cpp open_file.cpp preparation.cpp raw.cpp table.cpp)
halograd_configure(halograd_data)
target_link_libraries(halograd_data PUBLIC halograd::dsl halograd::runtime fmt::fmt
                      PRIVATE halograd_text_table libzip::zip nlohmann_json::nlohmann_json)
