# What apps link. It needs the C++ library, and for a CPU's threads oneTBB. A GPU's driver is loaded at run time.
add_library(halograd_runtime_objects OBJECT
  c_api.cpp checkpoint.cpp conversion.cpp cpu_quota.cpp cuda.cpp device.cpp device_engine.cpp engine.cpp exchanger.cpp
  host_engine.cpp instance.cpp memory.cpp opencl.cpp processor_flags.cpp report.cpp safetensors.cpp shards.cpp
  stage_group.cpp tensor_info.cpp tensor_stream.cpp)
target_link_libraries(halograd_runtime_objects PRIVATE nlohmann_json::nlohmann_json OpenCL::Headers)

add_library(halograd_runtime STATIC $<TARGET_OBJECTS:halograd_runtime_objects> team.cpp)
add_library(halograd::runtime ALIAS halograd_runtime)
target_link_libraries(halograd_runtime PRIVATE TBB::tbb ${CMAKE_DL_LIBS})

add_library(halograd_runtime_single_threaded STATIC $<TARGET_OBJECTS:halograd_runtime_objects> team_of_one.cpp)

foreach(target halograd_runtime_objects halograd_runtime halograd_runtime_single_threaded)
  halograd_configure(${target})
  target_include_directories(${target} PUBLIC include)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF) # an app links only the objects that it uses
endforeach()

file(GLOB headers CONFIGURE_DEPENDS include/halograd/*)
halograd_ship(include/halograd ${headers})
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
halograd_ship_source(${sources})
find_path(NLOHMANN_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
halograd_ship(share/halograd/source "${NLOHMANN_JSON_INCLUDE_DIR}/nlohmann")
