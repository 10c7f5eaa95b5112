#!/usr/bin/env bash
# Builds the C and C++ tests and examples as an outside project, and runs them: with gcc and clang,
# through find_package, add_subdirectory and pkg-config. Then runs linking.sh. Needs cmake, clang, lld, valgrind, pkg-config, Boost, Lua 5.4, SDL 2
# and Dear ImGui.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/checking.sh
source scripts/checking.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cargo_dir=-DSPAWNPOOL_CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
crate=crates/spawnpool-c

quietly scripts/archive.sh --without-command "$work/archive" "$cargo_dir"
mkdir "$work/prefix"
tar -xf "$work"/archive/*.tar.gz --strip-components=1 -C "$work/prefix"

outside() {
    quietly cmake -S $crate/tests/outside -B "$work/outside" "$@"
    quietly cmake --build "$work/outside" --parallel 2
    quietly ctest --test-dir "$work/outside" --output-on-failure --no-tests=error
    rm -r "$work/outside"
}

CC=gcc CXX=g++ outside -DCMAKE_PREFIX_PATH="$work/prefix" -DWITH_MIDDLEWARE=ON
CC=clang CXX=clang++ outside -DSPAWNPOOL_SOURCE="$PWD" "$cargo_dir"
outside -DSPAWNPOOL_SOURCE="$PWD" -DSPAWNPOOL_CHECKS=ON "$cargo_dir/checks"

refused "library for mips-unknown-linux-gnu" cmake -S . -B "$work/other" -DSPAWNPOOL_CARGO_TARGET=mips-unknown-linux-gnu
refused "undefined reference.*layout_3" c++ -std=c++17 -I$crate/include -Dspawnpool_layout_2_open_table=spawnpool_layout_3_open_table \
    $crate/examples/task_tree.cpp "$(find "$work/prefix" -name libspawnpool_c.so)" -o "$work/other_layout"

library_dir=$(dirname "$(find "$work/prefix" -name libspawnpool_c.so)")
read -ra flags < <(PKG_CONFIG_PATH=$library_dir/pkgconfig pkg-config --cflags --libs spawnpool)
cc $crate/examples/astar.c "${flags[@]}" -o "$work/astar"
LD_LIBRARY_PATH=$library_dir "$work/astar"
readelf --dynamic "$work/astar" | grep -qF '[libspawnpool_c.so.0]'

scripts/linking.sh "$work"/archive/*.tar.gz

# The library exports what the headers declare and do not define, and so no malloc.
diff <(grep -ohE '\bspawnpool_[a-z_0-9]+\(' $crate/include/spawnpool{.h,/*.h,/*.hpp} | cut -d'(' -f1 | grep -vE '^spawnpool_(inline_|handles_(begin|step)$)' | sort -u) \
    <(nm --dynamic --defined-only --format=just-symbols "$library_dir/libspawnpool_c.so" | sort)
