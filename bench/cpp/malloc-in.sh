#!/usr/bin/env bash
# Counts the library's instructions for a `spawnpool_malloc_in` and its free, or a scope around a
# `spawnpool_malloc`, linked each way. Needs valgrind.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=bench/cpp/library.sh
source bench/cpp/library.sh
for library in libspawnpool_c.a libspawnpool_c.so; do
    c++ -std=c++17 -O2 -Icrates/spawnpool-c/include bench/cpp/malloc_in.cpp "$built/$library" -Wl,-rpath,"$built" -o "$built/malloc_in_bench"
    for arguments in 1 2 1000 "1 scope" "1000 scope"; do
        # shellcheck disable=SC2086
        valgrind --tool=callgrind --callgrind-out-file=/dev/null --toggle-collect=spawnpool_{malloc,malloc_in,free,scope_enter,scope_leave} \
            "$built/malloc_in_bench" $arguments 2>&1 |
            awk -v name="$library, $arguments" '/Collected/ { printf "%s: %.1f instructions\n", name, $NF / 1e6 }'
    done
done
