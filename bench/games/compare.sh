#!/usr/bin/env bash
# Installs the games from Debian, and plays them on each allocator, or else recorded. Run it as root.
# Usage: compare.sh [--recorded] [GAME...]
set -euo pipefail
cd "$(dirname "$0")"
packages=(cmake crawl freeciv-server heaptrack iproute2 lua5.4
    openttd openttd-opengfx time util-linux wesnoth-1.16-core zstd)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >&2
fi
program=games
if [[ ${1:-} == --recorded ]]; then
    program=recorded
    shift
fi
cargo run --quiet --release --bin $program -- "$@"
