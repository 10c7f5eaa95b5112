# Defines spawnpool::spawnpool, which is static, and spawnpool::shared, from the SPAWNPOOL_*_DIR variables.

set(SPAWNPOOL_SONAME "")
set(SPAWNPOOL_STATIC_FILE "${SPAWNPOOL_STATIC_DIR}/${CMAKE_STATIC_LIBRARY_PREFIX}spawnpool_c${CMAKE_STATIC_LIBRARY_SUFFIX}")
if(WIN32)
    set(SPAWNPOOL_RUNTIME_FILE "${SPAWNPOOL_RUNTIME_DIR}/spawnpool_c.dll")
    set(spawnpool_shared "${SPAWNPOOL_LIBRARY_DIR}/${CMAKE_STATIC_LIBRARY_PREFIX}spawnpool_c.dll${CMAKE_STATIC_LIBRARY_SUFFIX}")
    set(SPAWNPOOL_SYSTEM_LIBRARIES ntdll synchronization)
elseif(EMSCRIPTEN OR SPAWNPOOL_CARGO_TARGET MATCHES "musl")
    # Rust makes no shared library for these.
    set(spawnpool_shared "")
    set(SPAWNPOOL_RUNTIME_FILE "${SPAWNPOOL_STATIC_FILE}")
    set(SPAWNPOOL_SYSTEM_LIBRARIES m)
else()
    set(spawnpool_shared "${SPAWNPOOL_LIBRARY_DIR}/libspawnpool_c${CMAKE_SHARED_LIBRARY_SUFFIX}")
    set(SPAWNPOOL_RUNTIME_FILE "${spawnpool_shared}")
    set(SPAWNPOOL_SYSTEM_LIBRARIES ${CMAKE_DL_LIBS} m)
    if(NOT ANDROID)
        list(PREPEND SPAWNPOOL_SYSTEM_LIBRARIES pthread)
    endif()
    if(CMAKE_SYSTEM_NAME MATCHES "^(Linux|FreeBSD)$")
        set(SPAWNPOOL_SONAME libspawnpool_c.so.0)
    endif()
endif()
set(SPAWNPOOL_LIBRARY_FILES "${SPAWNPOOL_STATIC_FILE}" ${spawnpool_shared})

function(spawnpool_add_if_linker_takes flag)
    get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
    list(FILTER languages INCLUDE REGEX "^(C|CXX)$")
    list(POP_BACK languages language)
    get_directory_property(CMAKE_REQUIRED_LINK_OPTIONS LINK_OPTIONS)
    list(APPEND CMAKE_REQUIRED_LINK_OPTIONS -Wl,--fatal-warnings ${flag})
    set(CMAKE_REQUIRED_QUIET ON)
    if(language)
        include(CheckSourceCompiles)
        check_source_compiles(${language} "int main(void) { return 0; }" SPAWNPOOL_LINKER_TAKES_FLAG)
    endif()
    if(SPAWNPOOL_LINKER_TAKES_FLAG)
        set(SPAWNPOOL_LINK_OPTIONS ${SPAWNPOOL_LINK_OPTIONS} ${flag} PARENT_SCOPE)
    endif()
endfunction()

# The static library is one object, so only the linker can leave out what the game does not call. MSVC's and
# Emscripten's do that unasked in a release build.
set(SPAWNPOOL_LINK_OPTIONS "")
if(APPLE)
    set(SPAWNPOOL_LINK_OPTIONS -Wl,-dead_strip)
elseif(MINGW)
    # A DLL that marks no exports would export ours too.
    set(SPAWNPOOL_LINK_OPTIONS -Wl,--exclude-libs,libspawnpool_c.a)
elseif(NOT WIN32 AND NOT EMSCRIPTEN)
    set(SPAWNPOOL_LINK_OPTIONS -Wl,--gc-sections)
    # lld would then also drop a table that the game finds by `__start_NAME`. A linker that refuses this flag keeps those.
    spawnpool_add_if_linker_takes(-Wl,-z,nostart-stop-gc)
endif()

if(NOT TARGET spawnpool::spawnpool)
    set(spawnpool_targets spawnpool::spawnpool)
    add_library(spawnpool::spawnpool STATIC IMPORTED GLOBAL)
    set_target_properties(spawnpool::spawnpool PROPERTIES
        IMPORTED_LOCATION "${SPAWNPOOL_STATIC_FILE}"
        INTERFACE_COMPILE_DEFINITIONS SPAWNPOOL_STATIC
        INTERFACE_LINK_OPTIONS "${SPAWNPOOL_LINK_OPTIONS}"
        INTERFACE_LINK_LIBRARIES "${SPAWNPOOL_SYSTEM_LIBRARIES}")
    if(spawnpool_shared)
        list(APPEND spawnpool_targets spawnpool::shared)
        add_library(spawnpool::shared SHARED IMPORTED GLOBAL)
        set_target_properties(spawnpool::shared PROPERTIES
            IMPORTED_LOCATION "${SPAWNPOOL_RUNTIME_FILE}"
            IMPORTED_IMPLIB "${spawnpool_shared}")
    endif()
    if(SPAWNPOOL_SONAME)
        set_target_properties(spawnpool::shared PROPERTIES IMPORTED_SONAME "${SPAWNPOOL_SONAME}")
    endif()
    set_target_properties(${spawnpool_targets} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${SPAWNPOOL_INCLUDE_DIR}")
    if(SPAWNPOOL_CHECKS)
        set_property(TARGET ${spawnpool_targets} APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS SPAWNPOOL_CHECKS)
    endif()
endif()
