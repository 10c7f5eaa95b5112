# Defines spawnpool::spawnpool, which is static, and spawnpool::shared, from the SPAWNPOOL_*_DIR variables.

set(spawnpool_static "${SPAWNPOOL_LIBRARY_DIR}/${CMAKE_STATIC_LIBRARY_PREFIX}spawnpool_c${CMAKE_STATIC_LIBRARY_SUFFIX}")
if(WIN32)
    set(SPAWNPOOL_RUNTIME_FILE "${SPAWNPOOL_RUNTIME_DIR}/spawnpool_c.dll")
    set(spawnpool_shared "${SPAWNPOOL_LIBRARY_DIR}/${CMAKE_STATIC_LIBRARY_PREFIX}spawnpool_c.dll${CMAKE_STATIC_LIBRARY_SUFFIX}")
    set(SPAWNPOOL_SYSTEM_LIBRARIES ntdll userenv ws2_32 dbghelp)
else()
    set(spawnpool_shared "${SPAWNPOOL_LIBRARY_DIR}/libspawnpool_c${CMAKE_SHARED_LIBRARY_SUFFIX}")
    set(SPAWNPOOL_RUNTIME_FILE "${spawnpool_shared}")
    set(SPAWNPOOL_SYSTEM_LIBRARIES pthread ${CMAKE_DL_LIBS} m)
endif()
set(SPAWNPOOL_LIBRARY_FILES "${spawnpool_static}" "${spawnpool_shared}")

if(NOT TARGET spawnpool::spawnpool)
    add_library(spawnpool::spawnpool STATIC IMPORTED GLOBAL)
    set_target_properties(spawnpool::spawnpool PROPERTIES
        IMPORTED_LOCATION "${spawnpool_static}"
        INTERFACE_INCLUDE_DIRECTORIES "${SPAWNPOOL_INCLUDE_DIR}"
        INTERFACE_LINK_LIBRARIES "${SPAWNPOOL_SYSTEM_LIBRARIES}")
    add_library(spawnpool::shared SHARED IMPORTED GLOBAL)
    set_target_properties(spawnpool::shared PROPERTIES
        IMPORTED_LOCATION "${SPAWNPOOL_RUNTIME_FILE}"
        IMPORTED_IMPLIB "${spawnpool_shared}"
        INTERFACE_INCLUDE_DIRECTORIES "${SPAWNPOOL_INCLUDE_DIR}")
    if(SPAWNPOOL_CHECKS)
        set_target_properties(spawnpool::spawnpool spawnpool::shared PROPERTIES INTERFACE_COMPILE_DEFINITIONS SPAWNPOOL_CHECKS)
    endif()
endif()
