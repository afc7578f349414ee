# The runtime for apps: the target pippin::runtime, from add_subdirectory or find_package(pippin).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

target_include_directories(pippin_runtime PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_features(pippin_runtime PUBLIC cxx_std_20)
add_library(pippin::runtime ALIAS pippin_runtime)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/pippin)
configure_package_config_file(
  cmake/pippinConfig.cmake.in pippinConfig.cmake INSTALL_DESTINATION ${package_folder}
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(pippinConfigVersion.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/InstallHeaders.cmake.in InstallHeaders.cmake @ONLY)

install(TARGETS pippin_runtime pippin_eval pippin_ir pippin_base COMPONENT runtime)
install(SCRIPT ${PROJECT_BINARY_DIR}/InstallHeaders.cmake COMPONENT runtime)
install(FILES ${PROJECT_BINARY_DIR}/pippinConfig.cmake
              ${PROJECT_BINARY_DIR}/pippinConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT runtime)
