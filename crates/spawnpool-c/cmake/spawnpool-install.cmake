# Installs the headers, the libraries, and the files by which CMake and pkg-config find them.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/spawnpool")
configure_package_config_file(cmake/spawnpool-config.cmake.in spawnpool-config.cmake
    INSTALL_DESTINATION "${package_dir}"
    PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_BINDIR)
write_basic_package_version_file(spawnpool-config-version.cmake VERSION ${SPAWNPOOL_VERSION} COMPATIBILITY AnyNewerVersion)

# The pkg-config file finds the rest from its own place, so the prefix may be chosen when installing.
file(RELATIVE_PATH headers_from_libraries "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(TRANSFORM SPAWNPOOL_SYSTEM_LIBRARIES PREPEND "-l" OUTPUT_VARIABLE private_flags)
list(APPEND private_flags ${SPAWNPOOL_LINK_OPTIONS})
list(JOIN private_flags " " private_flags)
configure_file(cmake/spawnpool.pc.in spawnpool.pc @ONLY)

install(DIRECTORY include/ TYPE INCLUDE)
set(plain_files ${SPAWNPOOL_LIBRARY_FILES})
if(SPAWNPOOL_SONAME)
    list(REMOVE_ITEM plain_files "${SPAWNPOOL_RUNTIME_FILE}")
endif()
install(FILES ${plain_files} TYPE LIB)
if(WIN32)
    install(FILES "${SPAWNPOOL_RUNTIME_FILE}" TYPE BIN)
elseif(SPAWNPOOL_SONAME)
    # The file has the soname, and the plain name leads to it.
    file(CREATE_LINK "${SPAWNPOOL_SONAME}" "${CMAKE_CURRENT_BINARY_DIR}/libspawnpool_c.so" SYMBOLIC)
    install(FILES "${SPAWNPOOL_RUNTIME_FILE}" TYPE LIB RENAME "${SPAWNPOOL_SONAME}")
    install(FILES "${CMAKE_CURRENT_BINARY_DIR}/libspawnpool_c.so" TYPE LIB)
endif()
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/spawnpool.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES cmake/spawnpool-targets.cmake
    "${CMAKE_CURRENT_BINARY_DIR}/spawnpool-config.cmake"
    "${CMAKE_CURRENT_BINARY_DIR}/spawnpool-config-version.cmake"
    DESTINATION "${package_dir}")
