#!/usr/bin/env bash
# Fails if the checkout breaks the Rust API of a commit, or lacks or changes one of its C symbols,
# declarations or fixtures.  It installs cargo-semver-checks if that is missing.
# Usage: compatibility.sh COMMIT [rust|c|fixtures]...
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/toolchains.sh
source scripts/toolchains.sh
commit=$(git rev-parse --verify "${1:?name a commit}^{commit}")
shift
old=$tools/compared
rm -rf "$old"
mkdir "$old"
git archive "$commit" | tar -xm -C "$old"

rust() {
    # Unoptimised, it builds in a fraction of the time and is still quick enough.
    command -v cargo-semver-checks >/dev/null ||
        cargo install --locked --debug --config 'profile.dev.package."*".opt-level=0' cargo-semver-checks
    # As a minor release, since a version below 1 would otherwise excuse any break.
    local check=(semver-checks --baseline-root "$old" --release-type minor)
    cargo "${check[@]}" --package spawnpool --default-features --features allocator-api2,checks,plan,sites
    cargo "${check[@]}" --package spawnpool-bevy --default-features
}

# The symbols of a checkout's library, then each statement of its header on a line. Those of a layout are left out,
# since only the headers name them.
c_surface() {
    cargo build --quiet --manifest-path "$1/Cargo.toml" --package spawnpool-c --target-dir "$tools/target-compared"
    nm --dynamic --defined-only --format=just-symbols "$tools/target-compared/debug/libspawnpool_c.so" | grep -v _layout_
    grep -v '^#include' "$1/crates/spawnpool-c/include/spawnpool.h" | cc -E -P -x c - | tr -s ' \n' ' ' |
        sed -E 's/, (SPAWNPOOL_)/;\1/g; s/(enum \{| \};)/;/g' | tr ';' '\n' | sed 's/^ //'
}

c() {
    c_surface "$old" | sort -u >"$tools/c-before"
    c_surface . | sort -u >"$tools/c-now"
    gone=$(comm -23 "$tools/c-before" "$tools/c-now" | sed 's/^/gone from C: /')
    [[ -z $gone ]] || { echo "$gone"; return 1; }
}

fixtures() {
    git diff --exit-code --no-renames --diff-filter=MD "$commit" -- '*/fixtures/*'
}

(($# > 0)) || set -- fixtures c rust
for part; do
    ("$part")
    echo "compatible: $part"
done
