#!/usr/bin/env bash
# Times a share for each actor in C++ beside malloc.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=bench/cpp/library.sh
source bench/cpp/library.sh
c++ -std=c++17 -O2 -DNDEBUG -Icrates/spawnpool-c/include bench/cpp/shares.cpp "$built/libspawnpool_c.a" \
    -lpthread -ldl -o "$built/shares_bench"
cargo run --quiet --release --manifest-path bench/Cargo.toml --package shares --bin colony -- "$built/shares_bench"
