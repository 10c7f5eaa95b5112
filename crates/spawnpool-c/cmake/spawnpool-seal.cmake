# A script that makes the static library from the one object that cargo has built, and leaves only our own names
# visible. Rust's own static library also has its standard library's, which clash with another Rust library's, and
# functions such as `cbrt`, which take the place of the game's.
#
# It takes FORMAT, OBJECT and LIBRARY, and the tools: COMPILER (a list), NM, OBJCOPY, AR and CARGO (a list).

function(run)
    execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
    set(output "${output}" PARENT_SCOPE)
endfunction()

# Cargo is asked in every build, but the game must be linked again only after a change.
file(SHA256 "${OBJECT}" hash)
file(SHA256 "${CMAKE_CURRENT_LIST_FILE}" own_hash)
set(stamp "${hash}${own_hash}")
get_filename_component(folder "${LIBRARY}" DIRECTORY)
set(stamp_file "${folder}/sealed-from.txt")
if(EXISTS "${LIBRARY}" AND EXISTS "${stamp_file}")
    file(READ "${stamp_file}" earlier)
    if(earlier STREQUAL stamp)
        return()
    endif()
endif()

set(sealed "${folder}/spawnpool.o")
if(FORMAT STREQUAL "ELF")
    # Ours become hidden, so that a plugin with a copy neither exports it nor calls another's. A name takes the
    # narrowest visibility that any object gives it.
    run("${NM}" -g --defined-only "${OBJECT}")
    string(REGEX MATCHALL " spawnpool_[a-z_0-9]+" names "${output}")
    list(TRANSFORM names REPLACE ".+" "__asm__(\".hidden\\0\")")
    file(WRITE "${folder}/hidden.c" "${names};\n")
    run(${COMPILER} -w -fno-lto -c "${folder}/hidden.c" -o "${folder}/hidden.o")
    run(${COMPILER} -r -nostdlib "${OBJECT}" "${folder}/hidden.o" -o "${sealed}")
    # Without its group, a local name cannot lose its section to another library's.
    run("${OBJCOPY}" --wildcard --keep-global-symbol=spawnpool_* --remove-section=.group "${sealed}")
elseif(FORMAT STREQUAL "MACHO")
    run(${COMPILER} -r -nostdlib "-Wl,-exported_symbol,_spawnpool_*" "${OBJECT}" -o "${sealed}")
elseif(FORMAT MATCHES "COFF|MSVC")
    run(${CARGO} -- "${OBJECT}" "${sealed}")
else()
    configure_file("${OBJECT}" "${sealed}" COPYONLY)
endif()

file(REMOVE "${LIBRARY}")
if(FORMAT STREQUAL "MSVC")
    run("${AR}" /nologo "/out:${LIBRARY}" "${sealed}")
else()
    run("${AR}" rcs "${LIBRARY}" "${sealed}")
endif()
file(WRITE "${stamp_file}" "${stamp}")
