#!/usr/bin/env bash
# Counts the library's instructions for a `spawnpool_malloc_in` and its free, linked each way. Needs valgrind.
set -euo pipefail
cd "$(dirname "$0")/../.."
cargo build --quiet --release --package spawnpool-c
built=$(realpath "${CARGO_TARGET_DIR:-target}/release")
for library in libspawnpool_c.a libspawnpool_c.so; do
    c++ -std=c++17 -O2 -Icrates/spawnpool-c/include bench/cpp/malloc_in.cpp "$built/$library" -Wl,-rpath,"$built" -o "$built/malloc_in_bench"
    valgrind --tool=callgrind --callgrind-out-file=/dev/null --toggle-collect=spawnpool_{malloc_in,free} "$built/malloc_in_bench" 2>&1 |
        awk -v library=$library '/Collected/ { printf "%s: %.1f instructions\n", library, $NF / 1e6 }'
done
