#!/usr/bin/env bash
# Debian packages: openttd, openttd-opengfx (plus util-linux, iproute2)
# OpenTTD 13 (C++): makes a large map, runs its towns and industries, and saves it.
# Usage: openttd.sh [command prefix...]   The prefix applies to the game process only; give it absolute paths.
# Prints one digest line. TICKS sets the length, SEED the game.
set -euo pipefail
# shellcheck source=bench/games/scripts/sandbox.sh
source "$(dirname "$0")/sandbox.sh"
printf '%s\n' '[misc]' 'savegame_format = none' '[gui]' 'autosave_on_exit = true' \
  '[game_creation]' 'map_x = 10' 'map_y = 10' > game.cfg
"$@" openttd -c "$T/game.cfg" -g -G "${SEED:-42}" -v "null:ticks=${TICKS:-2000}" -s null -m null </dev/null >log 2>&1
save=$(find . -name exit.sav)
echo "openttd $(wc -c < "$save") $(sha256sum < "$save" | cut -c1-16)"
