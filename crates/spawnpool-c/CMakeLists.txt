cmake_minimum_required(VERSION 3.20)
project(spawnpool VERSION 0.1.1 LANGUAGES C)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_program(CARGO cargo PATHS "$ENV{HOME}/.cargo/bin" NO_CMAKE_FIND_ROOT_PATH REQUIRED)
option(SPAWNPOOL_CHECKS "Stop at memory bugs, and show pools to sanitizers" OFF)
set(SPAWNPOOL_CARGO_TARGET_DIR "${CMAKE_CURRENT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
set(SPAWNPOOL_CARGO_TARGET "" CACHE STRING "Rust's name for the target; by default, that of the C compiler")
set(SPAWNPOOL_CARGO_FLAGS "" CACHE STRING "More flags for `cargo build`, as a list")
include(cmake/spawnpool-cargo-target.cmake)

set(SPAWNPOOL_INCLUDE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/include")
set(SPAWNPOOL_RUNTIME_DIR "${SPAWNPOOL_LIBRARY_DIR}")
include(cmake/spawnpool-targets.cmake)

add_custom_target(spawnpool_cargo ALL
    COMMAND "${CMAKE_COMMAND}" -E env ${cargo_environment}
        "${CARGO}" build --release --package spawnpool-c --target-dir "${SPAWNPOOL_CARGO_TARGET_DIR}"
        "--features=$<$<BOOL:${SPAWNPOOL_CHECKS}>:checks>" ${cargo_target_flags} ${SPAWNPOOL_CARGO_FLAGS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    BYPRODUCTS ${SPAWNPOOL_LIBRARY_FILES} "${SPAWNPOOL_RUNTIME_FILE}"
    USES_TERMINAL VERBATIM)
add_dependencies(spawnpool::spawnpool spawnpool_cargo)
if(TARGET spawnpool::shared)
    add_dependencies(spawnpool::shared spawnpool_cargo)
endif()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/spawnpool")
configure_package_config_file(cmake/spawnpool-config.cmake.in spawnpool-config.cmake
    INSTALL_DESTINATION "${package_dir}"
    PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_BINDIR)
write_basic_package_version_file(spawnpool-config-version.cmake COMPATIBILITY AnyNewerVersion)

# The pkg-config file finds the rest from its own place, so the prefix may be chosen when installing.
file(RELATIVE_PATH headers_from_libraries "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(TRANSFORM SPAWNPOOL_SYSTEM_LIBRARIES PREPEND "-l" OUTPUT_VARIABLE private_flags)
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
