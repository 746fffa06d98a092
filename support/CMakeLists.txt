# Errors, files, digests, processes and the clock. The runtime uses only the headers that it ships as source.
halograd_sources(sources .)
add_library(halograd_support STATIC ${sources})
halograd_configure(halograd_support)
target_include_directories(halograd_support PUBLIC include)
target_link_libraries(halograd_support PRIVATE fmt::fmt ICU::uc xxHash::xxhash ZLIB::ZLIB)
set_target_properties(halograd_support PROPERTIES UNITY_BUILD OFF) # a program needs only the libraries that it uses

halograd_ship(include/halograd include/halograd/error.h)
halograd_ship_source(adapter_names.h half.h name_pattern.h partial_name.h quantization.h replacement.h running_digest.h
                     statistics.h strict_json.h)
