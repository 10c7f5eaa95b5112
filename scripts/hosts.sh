#!/usr/bin/env bash
# Runs the programs in hosts/: fibers in optimised builds, a plugin that is reloaded, and C++'s operators.
# Usage: hosts.sh SPAWNPOOL
set -euo pipefail
spawnpool=$(realpath "$1")
cd "$(dirname "$0")/.."
root=$PWD
built=$(realpath -m "${CARGO_TARGET_DIR:-target}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cargo run --quiet --release --package spawnpool-hosts
cargo run --quiet --release --package spawnpool-hosts --target-dir "$built/lto" \
    --config profile.release.lto=true --config profile.release.codegen-units=1

cargo build --quiet --release --package spawnpool-c
cd "$work"
for version in 1 2; do
    cc -shared -fPIC -DVERSION=$version "-I$root/crates/spawnpool-c/include" "$root/hosts/plugin.c" \
        "$built/release/libspawnpool_c.a" -lpthread -ldl -lm -o plugin$version.so
done
cc "$root/hosts/reloads.c" -pthread -ldl -o reloads
./reloads

for own in -UOWN -DOWN; do
    c++ -std=c++17 -O1 -w $own "$root/hosts/operators.cpp" -ldl -o operators
    XDG_CACHE_HOME=$work "$spawnpool" run -- ./operators
    XDG_CACHE_HOME=$work "$spawnpool" run --profile profile -- ./operators
done
