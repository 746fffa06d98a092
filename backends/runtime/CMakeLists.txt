# What apps link. It needs the C++ library, and oneTBB if its threads come from there. A GPU's driver is loaded at run time.
halograd_sources(sources . checkpoint device host system)
list(FILTER sources EXCLUDE REGEX "^host/workers_|^system/windows")
add_library(halograd_runtime_objects OBJECT ${sources})
target_link_libraries(halograd_runtime_objects PRIVATE nlohmann_json::nlohmann_json OpenCL::Headers)

# These deal with names and headers, where size counts for more than speed.
foreach(name adapters base json loading patterns safetensors saving shards sources)
  set_source_files_properties(checkpoint/${name}.cpp PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-Os>)
endforeach()

add_library(halograd_runtime STATIC $<TARGET_OBJECTS:halograd_runtime_objects> host/workers_tbb.cpp)
add_library(halograd::runtime ALIAS halograd_runtime)
target_link_libraries(halograd_runtime PRIVATE TBB::tbb ${CMAKE_DL_LIBS})

add_library(halograd_runtime_own_threads STATIC $<TARGET_OBJECTS:halograd_runtime_objects> host/workers_own.cpp)
add_library(halograd_runtime_single_threaded STATIC $<TARGET_OBJECTS:halograd_runtime_objects> host/workers_none.cpp)

foreach(target halograd_runtime_objects halograd_runtime halograd_runtime_own_threads halograd_runtime_single_threaded)
  halograd_configure(${target})
  target_include_directories(${target} PUBLIC include)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF) # an app links only the objects that it uses
endforeach()

file(GLOB headers CONFIGURE_DEPENDS include/halograd/*)
halograd_ship(include/halograd ${headers})
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h checkpoint/* device/* host/* system/*)
halograd_ship_source(${sources})
find_path(NLOHMANN_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
halograd_ship(share/halograd/source "${NLOHMANN_JSON_INCLUDE_DIR}/nlohmann" "${XXHASH_INCLUDE_DIR}/xxhash.h")
