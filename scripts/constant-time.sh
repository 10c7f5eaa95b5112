#!/usr/bin/env bash
# Checks that a free and an allocation take as many instructions in pools of a million chunks as in
# pools of ten thousand, and a frame about as many among 100,000 actors as among 1,000. Needs valgrind.
# Usage: constant-time.sh [FOLDER WITH THE BUILT EXAMPLES]
set -euo pipefail
cd "$(dirname "$0")/.."
examples=${1:-${CARGO_TARGET_DIR:-target}/release/examples}
(($# > 0)) || cargo build --quiet --release --package spawnpool --examples

# Usage: instructions EXAMPLE ARGUMENT DIVISOR
instructions() {
    valgrind --tool=callgrind --callgrind-out-file=/dev/null --toggle-collect='*measured*' \
        "$examples/$1" "$2" 2>&1 |
        awk -v divisor="$3" '/Collected/ { print int($NF / divisor) }'
}

small=$(instructions free_shuffled 10000 10000)
large=$(instructions free_shuffled 1000000 1000000)
echo "instructions for each chunk: $small at 10^4, $large at 10^6"
((small > 0 && large * 100 <= small * 103))

small=$(instructions idle_actors 1000 10)
large=$(instructions idle_actors 100000 10)
echo "instructions for a frame in which 200 actors act: $small among 10^3, $large among 10^5"
((small > 0 && large <= small * 2))
