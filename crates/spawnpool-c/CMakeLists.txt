cmake_minimum_required(VERSION 3.20)
# A version here would become that of a game which gives none.
project(spawnpool LANGUAGES C)
set(SPAWNPOOL_VERSION 0.1.1)

find_program(CARGO cargo PATHS "$ENV{HOME}/.cargo/bin" NO_CMAKE_FIND_ROOT_PATH)
if(NOT CARGO)
    message(FATAL_ERROR "Building spawnpool from source needs cargo, and none was found. Either use the archive for your "
        "target, which needs no Rust (see \"Linking\" in docs/c-and-cpp.md), or install Rust from https://rustup.rs, "
        "or set CARGO to its path.")
endif()
string(COMPARE EQUAL "${CMAKE_PROJECT_NAME}" spawnpool is_top_level)
option(SPAWNPOOL_CHECKS "Stop at memory bugs, and show pools to sanitizers" OFF)
option(SPAWNPOOL_INSTALL "Install spawnpool's headers, libraries and packages" ${is_top_level})
set(SPAWNPOOL_CARGO_TARGET_DIR "${CMAKE_CURRENT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
set(SPAWNPOOL_CARGO_TARGET "" CACHE STRING "Rust's name for the target; by default, that of the C compiler")
set(SPAWNPOOL_CARGO_FLAGS "" CACHE STRING "More flags for cargo, as a list")
include(cmake/spawnpool-cargo-target.cmake)

set(SPAWNPOOL_INCLUDE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/include")
set(SPAWNPOOL_STATIC_DIR "${CMAKE_CURRENT_BINARY_DIR}")
set(SPAWNPOOL_RUNTIME_DIR "${SPAWNPOOL_LIBRARY_DIR}")
include(cmake/spawnpool-targets.cmake)

set(crate_type staticlib)
if(TARGET spawnpool::shared)
    set(crate_type cdylib)
endif()
if(MSVC)
    set(format MSVC)
elseif(WIN32)
    set(format COFF)
elseif(APPLE)
    set(format MACHO)
else()
    set(format "${CMAKE_EXECUTABLE_FORMAT}")
endif()
set(features "$<$<BOOL:${SPAWNPOOL_CHECKS}>:checks>")
set(object "${SPAWNPOOL_LIBRARY_DIR}/spawnpool${features}.o")
set(cargo_flags --profile c-library --target-dir "${SPAWNPOOL_CARGO_TARGET_DIR}")
set(localize "${CARGO}" run --quiet --package localize-coff --target-dir "${SPAWNPOOL_CARGO_TARGET_DIR}")

# The C compiler's target and processor, without the game's other flags.
set(compiler "${CMAKE_C_COMPILER}" ${CMAKE_C_COMPILER_ARG1})
string(REGEX MATCHALL "(^| )-m[^ ]+" machine_flags "${CMAKE_C_FLAGS}")
list(TRANSFORM machine_flags STRIP)
list(FILTER machine_flags EXCLUDE REGEX "^-mllvm")
list(APPEND compiler ${machine_flags})
if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILER_ID MATCHES "Clang")
    list(APPEND compiler "--target=${CMAKE_C_COMPILER_TARGET}")
endif()
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
    list(APPEND compiler -arch ${CMAKE_OSX_ARCHITECTURES})
endif()

add_custom_target(spawnpool_cargo ALL
    COMMAND "${CMAKE_COMMAND}" -E env ${cargo_environment}
        "${CARGO}" rustc --package spawnpool-c --crate-type ${crate_type} "--features=${features}"
        ${cargo_flags} ${cargo_target_flags} ${SPAWNPOOL_CARGO_FLAGS} -- "--emit=obj=${object}"
    COMMAND "${CMAKE_COMMAND}" "-DFORMAT=${format}" "-DOBJECT=${object}" "-DLIBRARY=${SPAWNPOOL_STATIC_FILE}"
        "-DCOMPILER=${compiler}" "-DNM=${CMAKE_NM}" "-DOBJCOPY=${CMAKE_OBJCOPY}" "-DAR=${CMAKE_AR}" "-DCARGO=${localize}"
        -P "${CMAKE_CURRENT_SOURCE_DIR}/cmake/spawnpool-seal.cmake"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    BYPRODUCTS ${SPAWNPOOL_LIBRARY_FILES} "${SPAWNPOOL_RUNTIME_FILE}"
    USES_TERMINAL VERBATIM)
add_dependencies(spawnpool::spawnpool spawnpool_cargo)
if(TARGET spawnpool::shared)
    add_dependencies(spawnpool::shared spawnpool_cargo)
endif()

if(SPAWNPOOL_INSTALL)
    include(cmake/spawnpool-install.cmake)
endif()
