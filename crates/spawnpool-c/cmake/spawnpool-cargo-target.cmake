# Sets SPAWNPOOL_CARGO_TARGET to Rust's name for what the C compiler builds for, unless the user has.
# It asks the compiler, since flags such as -m32 change that without a word to CMake.

include(CheckCSourceCompiles)

function(spawnpool_first_that_holds result)
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    set(CMAKE_REQUIRED_QUIET ON)
    while(ARGN)
        list(POP_FRONT ARGN name condition)
        string(MAKE_C_IDENTIFIER "spawnpool_is_${name}" holds)
        check_c_source_compiles("#include <limits.h>\n#if !(${condition})\n#error no\n#endif\nint main(void) { return 0; }" ${holds})
        if(${holds})
            set(${result} ${name} PARENT_SCOPE)
            return()
        endif()
    endwhile()
endfunction()

if(NOT SPAWNPOOL_CARGO_TARGET)
    spawnpool_first_that_holds(processor
        x86_64 "(__x86_64__ && !__ILP32__) || _M_X64"
        i686 "__i386__ || _M_IX86"
        aarch64 "__aarch64__ || _M_ARM64"
        armv7 "__arm__ && __ARM_ARCH >= 7"
        riscv64gc "__riscv && __riscv_xlen == 64"
        wasm32 "__wasm32__")
    spawnpool_first_that_holds(system
        unknown-emscripten "__EMSCRIPTEN__"
        linux-android "__ANDROID__"
        unknown-linux-gnu "__linux__ && __GLIBC__"
        unknown-linux-musl "__linux__"
        pc-windows-msvc "_MSC_VER"
        pc-windows-gnu "__MINGW32__"
        apple-darwin "__ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__"
        apple-ios "__ENVIRONMENT_IPHONE_OS_VERSION_MIN_REQUIRED__"
        unknown-freebsd "__FreeBSD__")
    list(LENGTH CMAKE_OSX_ARCHITECTURES apple_processors)
    if(NOT processor OR NOT system OR apple_processors GREATER 1)
        message(FATAL_ERROR "spawnpool knows no one Rust target for ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}. "
            "Set SPAWNPOOL_CARGO_TARGET to one from `rustc --print target-list`, and build for one processor at a time.")
    endif()
    set(SPAWNPOOL_CARGO_TARGET "${processor}-${system}")
    if(processor STREQUAL armv7 AND system STREQUAL linux-android)
        string(APPEND SPAWNPOOL_CARGO_TARGET eabi)
    elseif(processor STREQUAL armv7)
        string(APPEND SPAWNPOOL_CARGO_TARGET eabihf)
    elseif(SPAWNPOOL_CARGO_TARGET STREQUAL aarch64-apple-ios AND CMAKE_OSX_SYSROOT MATCHES "[Ss]imulator")
        string(APPEND SPAWNPOOL_CARGO_TARGET -sim)
    endif()
endif()

get_filename_component(cargo_dir "${CARGO}" DIRECTORY)
find_program(RUSTC rustc HINTS "${cargo_dir}" NO_CMAKE_FIND_ROOT_PATH REQUIRED)
execute_process(COMMAND "${RUSTC}" --print host-tuple OUTPUT_VARIABLE cargo_host OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND "${RUSTC}" --print target-libdir --target "${SPAWNPOOL_CARGO_TARGET}"
    OUTPUT_VARIABLE standard_library OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT IS_DIRECTORY "${standard_library}" AND NOT SPAWNPOOL_CARGO_FLAGS MATCHES "build-std")
    message(FATAL_ERROR "spawnpool needs Rust's standard library for ${SPAWNPOOL_CARGO_TARGET}. "
        "Run `rustup target add ${SPAWNPOOL_CARGO_TARGET}`, or set SPAWNPOOL_CARGO_TARGET to another target.")
endif()

set(cargo_environment "")
set(cargo_target_flags "")
set(SPAWNPOOL_LIBRARY_DIR "${SPAWNPOOL_CARGO_TARGET_DIR}/c-library")
if(NOT SPAWNPOOL_CARGO_TARGET STREQUAL cargo_host)
    set(cargo_target_flags --target "${SPAWNPOOL_CARGO_TARGET}")
    set(SPAWNPOOL_LIBRARY_DIR "${SPAWNPOOL_CARGO_TARGET_DIR}/${SPAWNPOOL_CARGO_TARGET}/c-library")
    if(NOT SPAWNPOOL_CARGO_TARGET MATCHES "msvc")
        string(MAKE_C_IDENTIFIER "CARGO_TARGET_${SPAWNPOOL_CARGO_TARGET}" variable)
        string(TOUPPER "${variable}" variable)
        set(link_flags "")
        if(CMAKE_C_COMPILER_TARGET)
            string(APPEND link_flags " -Clink-arg=--target=${CMAKE_C_COMPILER_TARGET}")
        endif()
        if(CMAKE_SYSROOT)
            string(APPEND link_flags " -Clink-arg=--sysroot=${CMAKE_SYSROOT}")
        endif()
        set(cargo_environment "${variable}_LINKER=${CMAKE_C_COMPILER}" "${variable}_RUSTFLAGS=${link_flags}")
    endif()
endif()
