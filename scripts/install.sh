#!/usr/bin/env bash
# Installs the command outside the checkout, and uses it from an empty folder.
#   git       from a commit of the files as they are now, with `cargo install --git`
#   packages  from what `cargo package` makes, after that has built each published crate
# The command does not stay in the target folder, so build it again before other scripts use that.
# Usage: install.sh git|packages [FLAG OF cargo install]...
set -euo pipefail
cd "$(dirname "$0")/.."
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

case ${1:-} in
git)
    # A repository of its own, since cargo cannot fetch from a shallow checkout.
    repository=$CARGO_TARGET_DIR/installed.git
    git init --quiet --bare "$repository"
    git=(git --git-dir "$repository" --work-tree . -c user.name=install -c user.email=install@localhost)
    "${git[@]}" add --all
    "${git[@]}" commit --quiet --allow-empty --no-gpg-sign --message "The files to install"
    # Cargo takes the files of a git checkout to be unchanged, and would reuse any older build of our crates.
    for profile in dev release; do
        cargo clean --quiet --profile $profile --package=spawnpool{,-cli,-preload,-sandbox}
    done
    cargo install --quiet --root "$work" --locked --git "file://$repository" spawnpool-cli "${@:2}"
    ;;
packages)
    crates=(crates/*)
    crates=("${crates[@]##*/}")
    rm -f "$CARGO_TARGET_DIR"/package/*.crate
    cargo package --locked "${crates[@]/#/--package=}"
    cd "$work"
    # Until they are published, the unpacked ones stand in for the registry's.
    patches=()
    for crate in "${crates[@]}"; do
        mkdir "$crate"
        tar -xzf "$CARGO_TARGET_DIR/package/$crate"-[0-9]*.crate --strip-components=1 -C "$crate"
        ls "$crate"/{README.md,LICENSE-MIT,LICENSE-APACHE} >/dev/null
        patches+=(--config "patch.crates-io.$crate.path='$work/$crate'")
    done
    cargo install --quiet --root "$work" --path spawnpool-cli "${patches[@]}" "${@:2}"
    rm -r "${crates[@]}"
    ;;
*)
    echo "say git or packages" >&2
    exit 2
    ;;
esac

mkdir "$work/empty"
cd "$work/empty"
export PATH=$work/bin:$PATH XDG_CACHE_HOME=$work
spawnpool demo --frames 100 | grep "Nothing leaked"
test "$(seq 1000 | spawnpool run --profile sort.jsonl -- sort -n | tail -1)" = 1000
spawnpool report sort.jsonl --json | grep -E --only-matching '"allocs":[1-9][0-9]*'
