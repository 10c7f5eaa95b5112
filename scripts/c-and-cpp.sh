#!/usr/bin/env bash
# Builds the C and C++ tests and examples as an outside project, and runs them: with gcc and clang,
# through find_package, add_subdirectory and pkg-config. Needs cmake, clang, pkg-config and Lua 5.4.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cargo_dir=-DSPAWNPOOL_CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
crate=crates/spawnpool-c

quietly() {
    "$@" >"$work/log" 2>&1 || { cat "$work/log"; return 1; }
}

quietly cmake -S . -B "$work/library" "$cargo_dir"
quietly cmake --build "$work/library"
quietly cmake --install "$work/library" --prefix "$work/prefix"

for compilers in gcc:g++ clang:clang++; do
    for way in "-DCMAKE_PREFIX_PATH=$work/prefix" "-DSPAWNPOOL_SOURCE=$PWD"; do
        CC=${compilers%:*} CXX=${compilers#*:} quietly cmake -S $crate/tests/outside -B "$work/outside" "$way" "$cargo_dir"
        quietly cmake --build "$work/outside" --parallel 2
        quietly ctest --test-dir "$work/outside" --output-on-failure --no-tests=error
        rm -r "$work/outside"
    done
done

checked=(-DSPAWNPOOL_SOURCE="$PWD" -DSPAWNPOOL_CHECKS=ON "$cargo_dir/checks")
quietly cmake -S $crate/tests/outside -B "$work/outside" "${checked[@]}"
quietly cmake --build "$work/outside" --parallel 2
quietly ctest --test-dir "$work/outside" --output-on-failure --no-tests=error

library_dir=$(dirname "$(find "$work/prefix" -name libspawnpool_c.so)")
read -ra flags < <(PKG_CONFIG_PATH=$library_dir/pkgconfig pkg-config --cflags --libs spawnpool)
cc $crate/examples/astar.c "${flags[@]}" -o "$work/astar"
LD_LIBRARY_PATH=$library_dir "$work/astar"

# The library exports what the header declares, and so no malloc.
diff <(grep -oE '\bspawnpool_[a-z_]+\(' $crate/include/spawnpool.h | cut -d'(' -f1 | sort -u) \
    <(nm --dynamic --defined-only --format=just-symbols "$library_dir/libspawnpool_c.so" | sort)
