#!/usr/bin/env bash
# Runs the programs in hosts/: fibers in optimised builds, a dynamic standard library, and C++'s operators.
# Usage: hosts.sh SPAWNPOOL
set -euo pipefail
spawnpool=$(realpath "$1")
cd "$(dirname "$0")/.."
# shellcheck source=scripts/checking.sh
source scripts/checking.sh
root=$PWD
built=$(realpath -m "${CARGO_TARGET_DIR:-target}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cargo run --quiet --release --package spawnpool-hosts
cargo run --quiet --release --package spawnpool-hosts --target-dir "$built/lto" \
    --config profile.release.lto=true --config profile.release.codegen-units=1

# With the standard library as a dylib, pools work, and a game that has our global allocator stops and says why.
dynamic=(env RUSTFLAGS=-Cprefer-dynamic cargo run --quiet --package spawnpool-hosts --target-dir "$built/dynamic")
"${dynamic[@]}" --example pools_alone
refused 'cfg(not(feature = "dynamic_linking"))' "${dynamic[@]}"

cd "$work"
for own in -UOWN -DOWN; do
    c++ -std=c++17 -O1 -w $own "$root/hosts/operators.cpp" -ldl -o operators
    XDG_CACHE_HOME=$work "$spawnpool" run -- ./operators
    XDG_CACHE_HOME=$work "$spawnpool" run --profile profile -- ./operators
done
