#!/usr/bin/env bash
# Builds the C and C++ tests and examples as an outside project, and runs them: with gcc and clang,
# through find_package, add_subdirectory and pkg-config. Needs cmake, clang, pkg-config, Boost, Lua 5.4, SDL 2
# and Dear ImGui.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cargo_dir=-DSPAWNPOOL_CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
crate=crates/spawnpool-c

quietly() {
    "$@" >"$work/log" 2>&1 || { grep -v "^\[ *[0-9]*%\]\| Passed \|^ *Start " "$work/log"; return 1; }
}

quietly cmake -S . -B "$work/library" "$cargo_dir"
quietly cmake --build "$work/library"
quietly cmake --install "$work/library" --prefix "$work/prefix"

outside() {
    quietly cmake -S $crate/tests/outside -B "$work/outside" "$@"
    quietly cmake --build "$work/outside" --parallel 2
    quietly ctest --test-dir "$work/outside" --output-on-failure --no-tests=error
    rm -r "$work/outside"
}

CC=gcc CXX=g++ outside -DCMAKE_PREFIX_PATH="$work/prefix" -DWITH_MIDDLEWARE=ON
CC=clang CXX=clang++ outside -DSPAWNPOOL_SOURCE="$PWD" "$cargo_dir"
outside -DSPAWNPOOL_SOURCE="$PWD" -DSPAWNPOOL_CHECKS=ON "$cargo_dir/checks"

# A project with no C++ can use the targets, though they ask for C++17.
mkdir "$work/c"
cat >"$work/c/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.20)
project(c LANGUAGES C)
find_package(spawnpool REQUIRED)
add_executable(astar $PWD/$crate/examples/astar.c)
target_link_libraries(astar spawnpool::spawnpool)
END
quietly cmake -S "$work/c" -B "$work/c/build" -DCMAKE_PREFIX_PATH="$work/prefix"
quietly cmake --build "$work/c/build"

# Usage: refused WORDS COMMAND...
refused() {
    if "${@:2}" >"$work/log" 2>&1 || ! grep -q "$1" "$work/log"; then
        cat "$work/log"
        echo "expected a failure that says $1"
        return 1
    fi
}

refused "library for mips-unknown-linux-gnu" cmake -S . -B "$work/other" -DSPAWNPOOL_CARGO_TARGET=mips-unknown-linux-gnu
refused "undefined reference.*layout_3" c++ -std=c++17 -I$crate/include -Dspawnpool_layout_2_open_table=spawnpool_layout_3_open_table \
    $crate/examples/task_tree.cpp "$(find "$work/prefix" -name libspawnpool_c.so)" -o "$work/other_layout"

library_dir=$(dirname "$(find "$work/prefix" -name libspawnpool_c.so)")
read -ra flags < <(PKG_CONFIG_PATH=$library_dir/pkgconfig pkg-config --cflags --libs spawnpool)
cc $crate/examples/astar.c "${flags[@]}" -o "$work/astar"
LD_LIBRARY_PATH=$library_dir "$work/astar"
readelf --dynamic "$work/astar" | grep -qF '[libspawnpool_c.so.0]'

# The library exports what the headers declare, and so no malloc.
diff <(grep -ohE '\bspawnpool_[a-z_0-9]+\(' $crate/include/spawnpool{.h,/*.h,/*.hpp} | cut -d'(' -f1 | grep -v ^spawnpool_inline_ | sort -u) \
    <(nm --dynamic --defined-only --format=just-symbols "$library_dir/libspawnpool_c.so" | sort)
