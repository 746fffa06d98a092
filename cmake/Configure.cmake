# The settings that every target of this project shares. Programs go to bin/ and archives to lib/, because
# the command finds its runner and the runtime relative to itself.
function(halograd_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE "${halograd_SOURCE_DIR}")
  # Designated initialisers leave fields to their defaults on purpose.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wno-missing-field-initializers
                         $<$<BOOL:${HALOGRAD_WERROR}>:-Werror>)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    POSITION_INDEPENDENT_CODE ON
    RUNTIME_OUTPUT_DIRECTORY "${halograd_BINARY_DIR}/bin"
    ARCHIVE_OUTPUT_DIRECTORY "${halograd_BINARY_DIR}/lib")
endfunction()
