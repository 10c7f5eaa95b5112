#!/usr/bin/env bash
# Times our C++ pools beside Boost.Pool and std::pmr. Needs Debian's libboost-dev or its like.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=bench/cpp/library.sh
source bench/cpp/library.sh
c++ -std=c++17 -O2 -DNDEBUG -Icrates/spawnpool-c/include bench/cpp/object_pool.cpp "$built/libspawnpool_c.a" \
    -lpthread -ldl -o "$built/object_pool_bench"
cargo run --quiet --release --manifest-path bench/Cargo.toml --package pools --bin cpp -- "$built/object_pool_bench"
