#!/usr/bin/env bash
# Debian packages: crawl (plus util-linux, iproute2)
# Dungeon Crawl Stone Soup 0.28 (C++ and Lua): cold start (vault parse), then monsters fight in its arena.
# Usage: crawl.sh [command prefix...]   The prefix applies to the game process only; give it absolute paths.
# Prints one digest line. FIGHTS sets the length, SEED the game.
set -euo pipefail
# shellcheck source=bench/games/scripts/sandbox.sh
source "$(dirname "$0")/sandbox.sh"
seed_urandom
TERM=xterm LINES=30 COLUMNS=100 "$@" crawl -extra-opt-first use_animations= -extra-opt-first arena_dump_msgs=true \
  -arena "delay:0 t:${FIGHTS:-3} 12 orc warrior, 4 orc wizard v 10 centaur, 6 wolf" </dev/null >log 2>&1
[ -s arena.result ]
echo "crawl $(wc -l < arena.result) $(sha256sum < arena.result | cut -c1-16)"
