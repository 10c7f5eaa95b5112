#!/usr/bin/env bash
# Follows the first three remedies that `report` gives for Adam McDaniel's chess-engine, and measures the
# game before and after. It also compares the calls of each function with heaptrack's.
# It needs Debian's heaptrack, hyperfine and jq.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
root=$(realpath "$here/../..")
cargo build --quiet --release --manifest-path "$root/Cargo.toml"
spawnpool=$root/target/release/spawnpool
work=$root/bench/target/advice
rm -rf "$work/engine"
mkdir -p "$work"
cd "$work"

manifest() {
    cat >Cargo.toml <<END
package = { name = "chess", edition = "2024" }
bin = [{ name = "chess", path = "$here/chess/main.rs" }]
features = { global = [], tracked = [] }
workspace = { exclude = ["engine"] }
profile.release.debug = "line-tables-only"
dependencies.chess-engine = $1
dependencies.spawnpool = { path = "$root/crates/spawnpool", features = ["allocator-api2", "sites"] }
END
}

# Builds and records the game under this name.
build() {
    for heap in "" global tracked; do
        cargo build --quiet --release --features "$heap"
        cp target/release/chess "$1-${heap:-glibc}"
    done
    SPAWNPOOL_PROFILE=$1.jsonl "./$1-tracked" >"$1.moves"
    "$spawnpool" run --profile calls.jsonl -- "./$1-glibc" >/dev/null
    # Once the game uses the library, its total has the arena's calls too, and `malloc` is an owner of its own.
    "$spawnpool" report calls.jsonl --json | jq -er '(.owners[] | select(.path == "malloc")) // .processes[0] | "Calls to the heap: \(.allocs)"'
}

manifest '"=0.1.2"'
build before
"$spawnpool" report before.jsonl --json | jq -r '.remedies[:3][] | "\(.remedy), in a scope of \(.scope_bytes) B, saves \(.calls_saved): \(.stack[0])"'

# Sums folded stacks by the innermost of the engine's functions that allocate.
by_function() {
    sed -nE 's/.*(orthogonals_to|diagonals_to|get_legal_moves).* ([0-9]+) *$/\1 \2/p' |
        awk '{ calls[$1] += $2 } END { for (name in calls) print name, calls[name] }' | sort
}
"$spawnpool" run --exact --profile exact.jsonl -- ./before-glibc >/dev/null
heaptrack --output trace ./before-glibc >/dev/null 2>&1
heaptrack_print trace.zst --print-flamegraph theirs.txt >/dev/null
echo "Function, our calls, heaptrack's:"
join <("$spawnpool" report exact.jsonl --folded allocs | by_function) <(by_function <theirs.txt)

cp -r "$(dirname "$(cargo metadata --format-version 1 | jq -r '.packages[] | select(.name == "chess-engine").manifest_path')")" engine
cp "$here/chess/frame.rs" engine/src
sed -i -e '1a #![allow(warnings)]' -e '$a pub mod frame;' engine/src/lib.rs
printf '[dependencies]\nallocator-api2 = "0.2"\nspawnpool.path = "%s"\n' "$root/crates/spawnpool" >>engine/Cargo.toml
# The three functions make their lists in a scratch, and each of their callers opens a scope.
to_scratch="{s/Vec::new()/crate::frame::List::new_in(scratch)/; s/(\(&self, .*\)) -> Vec</<'a>(\1, scratch: \&'a crate::frame::Arena) -> crate::frame::List<'a, /}"
open_scope='crate::frame::scope(|scratch|'
sed -i "383,433$to_scratch" engine/src/position.rs
sed -i -e "393,394$to_scratch; 537d; 538s/filter/retain/; 548c ; result" \
    -e "/let mut traveling/,/^ *true/{s/let mut traveling\(.*\));/$open_scope { let mut traveling\1, scratch);/; s/^ *true/true })/}" engine/src/piece.rs
sed -i "235c $open_scope result.extend(piece.get_legal_moves(self, scratch)))" engine/src/board.rs
manifest '{ path = "engine" }'
build after
cmp before.moves after.moves
hyperfine --shell none --warmup 1 --runs 15 --style none --export-markdown times.md ./{before,after}-glibc ./{before,after}-global
cat times.md
