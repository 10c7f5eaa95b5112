#!/usr/bin/env bash
# Times every call that a frame makes in C and C++, or only the rows and tables that have the given word.
# Needs Debian's libboost-dev or its like, and micromamba to fetch EnTT.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/toolchains.sh
source scripts/toolchains.sh
# shellcheck source=bench/cpp/library.sh
source bench/cpp/library.sh
c++ -std=c++17 -O2 -DNDEBUG -Icrates/spawnpool-c/include -isystem "$(entt_headers)" bench/cpp/calls.cpp "$built/libspawnpool_c.a" \
    -lpthread -ldl -o "$built/calls_bench"
cargo run --quiet --release --manifest-path bench/Cargo.toml --package calls -- --program "$built/calls_bench" "$@"
