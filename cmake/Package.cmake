# cmake --install and CPack. Everything in the package finds the rest by relative paths, so it may be moved.

set_target_properties(halograd PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/halograd")
install(TARGETS halograd halograd-runner halograd_dsl_shared halograd_runtime halograd_runtime_own_threads halograd_runtime_single_threaded
        RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
install(IMPORTED_RUNTIME_ARTIFACTS halograd::halide LIBRARY DESTINATION lib/halograd)
install(FILES "${halide_licence}" DESTINATION share/doc/halograd RENAME Halide-LICENSE.txt OPTIONAL)
if(TARGET halograd_mpi)
  install(TARGETS halograd_mpi LIBRARY DESTINATION lib)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(halogradConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/halogradConfig.cmake cmake/HalogradAddLibrary.cmake backends/export/project/project.cmake
              "${halograd_BINARY_DIR}/halogradConfigVersion.cmake"
        DESTINATION lib/cmake/halograd)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/halograd)
install(DIRECTORY docs DESTINATION share/doc/halograd)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME "halograd-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
include(CPack)
