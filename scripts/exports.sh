#!/usr/bin/env bash
# Checks what `report` exports with the programs that read it: the page in Chromium, and stacks in pprof.
# It needs Node.js, and installs the rest from Debian.
# Usage: exports.sh SPAWNPOOL
set -euo pipefail
spawnpool=$(realpath "${1:?name the command}")
cd "$(dirname "$0")/.."
# shellcheck source=scripts/toolchains.sh
source scripts/toolchains.sh
debian chromium fonts-dejavu-core golang-go
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

"$spawnpool" report crates/spawnpool-cli/tests/fixtures/profile-v2.jsonl --pprof "$folder/stacks.pb.gz" >/dev/null
expect() {
    go tool pprof "${@:2}" "$folder/stacks.pb.gz" >"$folder/printed"
    grep -Eq "$1" "$folder/printed" || { echo "pprof does not print $1:"; cat "$folder/printed"; return 1; }
}
expect '^ +16 .* think src/game.c:4$' -top -lines -sample_index=alloc_objects
expect '^ +0 .* 25 +100% +main$' -top -sample_index=alloc_objects
expect '^ +1024kB .* plan$' -top -unit=kB
expect '192.* game/ai/tasks' -tags -sample_index=inuse_space

cd crates/spawnpool-cli/page
npm ci --no-audit --no-fund
npm run lint
cp -r vendor "$folder"
./vendor.sh
diff -r vendor "$folder/vendor"
SPAWNPOOL=$spawnpool npm test
