#!/usr/bin/env bash
# Installs the games and the peers from Debian, and compares them. Run it as root.
# Usage: compare.sh [GAME...]
set -euo pipefail
cd "$(dirname "$0")"
packages=(crawl freeciv-server heaptrack iproute2 libjemalloc2 libmimalloc2.0 libtcmalloc-minimal4 lua5.4
    openttd openttd-opengfx time util-linux wesnoth-1.16-core zstd)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >&2
fi
cargo run --quiet --release -- "$@"
