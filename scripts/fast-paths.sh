#!/usr/bin/env bash
# Holds the instructions of each fast path within 3% of those in bench/instructions/recorded.txt,
# which are for x86-64 and the Rust of docs/benchmarks.md. Needs valgrind.
# Usage: fast-paths.sh [--record]
set -euo pipefail
cd "$(dirname "$0")/../bench"
cargo build --quiet --locked --release --package instructions
record=instructions/recorded.txt
counts=""
status=0

while read -r name recorded; do
    count=$(valgrind --tool=callgrind --callgrind-out-file=/dev/null --toggle-collect='*measured*' \
        "${CARGO_TARGET_DIR:-target}/release/instructions" "$name" 2>&1 |
        awk '/Collected/ { printf "%.1f", $NF / 100000 }')
    counts+="$name $count"$'\n'
    if awk "BEGIN { exit !($count >= 0.97 * $recorded && $count <= 1.03 * $recorded) }"; then
        echo "$name: $count instructions"
    else
        echo "$name: $count instructions, and $recorded are recorded"
        status=1
    fi
done <$record

[[ ${1:-} == --record ]] || exit $status
printf %s "$counts" >$record
