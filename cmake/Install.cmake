# The package that find_package(tilewright) finds.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
install(TARGETS tilewright_tile tilewright_gemm tilewright_gemm_core tilewright_c EXPORT tilewright)
install(DIRECTORY include/ DESTINATION include)
install(EXPORT tilewright NAMESPACE tilewright:: FILE exported.cmake DESTINATION ${package_dir})

configure_package_config_file(cmake/config.cmake.in tilewright-config.cmake
    INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(tilewright-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/TilewrightTargets.cmake ${PROJECT_BINARY_DIR}/tilewright-config.cmake
    ${PROJECT_BINARY_DIR}/tilewright-config-version.cmake DESTINATION ${package_dir})
