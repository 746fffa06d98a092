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
    LIBRARY_OUTPUT_DIRECTORY "${halograd_BINARY_DIR}/lib"
    ARCHIVE_OUTPUT_DIRECTORY "${halograd_BINARY_DIR}/lib")

  # Headers take most of the time of compiling and linting, so a target's sources of one folder are one translation
  # unit. Their private names must differ.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HALOGRAD_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "^[a-z_/]+\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "in/${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Sets <variable> to the C++ sources in these folders, but not in those below them.
function(halograd_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB found CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# halograd_ship(<destination> <file or folder>...)
#
# Puts what the command needs at run time into the package, and links it at the same place in the build folder, so that
# the command finds it in either.
function(halograd_ship destination)
  file(MAKE_DIRECTORY "${halograd_BINARY_DIR}/${destination}")
  foreach(path IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH path)
    cmake_path(GET path FILENAME name)
    file(CREATE_LINK "${path}" "${halograd_BINARY_DIR}/${destination}/${name}" SYMBOLIC)
    if(HALOGRAD_INSTALL AND IS_DIRECTORY "${path}")
      install(DIRECTORY "${path}" DESTINATION "${destination}")
    elseif(HALOGRAD_INSTALL)
      install(FILES "${path}" DESTINATION "${destination}")
    endif()
  endforeach()
endfunction()

# The same for sources that the command compiles for other machines. They keep their paths in the project.
function(halograd_ship_source)
  foreach(path IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH path NORMALIZE)
    cmake_path(RELATIVE_PATH path BASE_DIRECTORY "${halograd_SOURCE_DIR}" OUTPUT_VARIABLE folder)
    cmake_path(GET folder PARENT_PATH folder)
    halograd_ship("share/halograd/source/${folder}" "${path}")
  endforeach()
endfunction()
