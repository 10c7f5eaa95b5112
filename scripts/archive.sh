#!/usr/bin/env bash
# Makes the archive from which a game builds without Rust, and prints its path. It is for the target of the C compiler,
# so a toolchain file among the flags chooses another.
# Usage: archive.sh [--without-command] FOLDER [FLAG OF cmake]...
set -euo pipefail
has_command=true
if [[ ${1:-} == --without-command ]]; then
    has_command=false
    shift
fi
mkdir -p "${1:?name the folder for the archive}"
folder=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake -S . -B "$work/build" -DCMAKE_INSTALL_LIBDIR=lib "$@" >&2
setting() { sed -n "s/^$1:[A-Z]*=//p" "$work/build/CMakeCache.txt" | tr -d '\r'; }
target=$(sed -n 's/^set(SPAWNPOOL_CARGO_TARGET \(.*\))/\1/p' "$work/build/crates/spawnpool-c/spawnpool-config.cmake" | tr -d '\r')
version=$(cargo pkgid --package spawnpool-c | sed 's/.*[#@]//')
name=spawnpool-$version-$target
[[ $(setting SPAWNPOOL_CHECKS) == OFF ]] || name+=-checks
root=$work/$name
cmake --build "$work/build" --config Release >&2
cmake --install "$work/build" --config Release --prefix "$root" >&2
cp packaging/archive/* LICENSE-APACHE LICENSE-MIT "$root"

packages=(--package spawnpool-c)
if $has_command; then
    IFS=';' read -ra cargo_flags <<<"$(setting SPAWNPOOL_CARGO_FLAGS)"
    cargo install --locked --no-track --path crates/spawnpool-cli --root "$root" --target "$target" \
        --target-dir "$(setting SPAWNPOOL_CARGO_TARGET_DIR)" ${cargo_flags[@]+"${cargo_flags[@]}"} >&2
    packages+=(--package spawnpool-cli)
    mkdir -p "$root/licences/report-page"
    cp crates/spawnpool-cli/page/vendor/NOTICE "$root/licences/report-page"
fi

# The licences of all that is compiled in.
mkdir -p "$root/licences"
cp "$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html" "$root/licences/rust-standard-library.html"
cargo vendor --quiet --locked --versioned-dirs "$work/crates" >/dev/null
cargo tree --locked "${packages[@]}" --target "$target" --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
    grep -v '^spawnpool\|^$\|(\*)' | sort -u | tee "$root/licences/crates.txt" | while read -r crate crate_version _; do
    mkdir -p "$root/licences/$crate"
    find "$work/crates/$crate-${crate_version#v}" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copy*' -o -iname 'notice*' \) \
        -exec cp {} "$root/licences/$crate" \;
done

cd "$work"
if [[ $target == *windows* ]]; then
    cmake -E tar cf "$folder/$name.zip" --format=zip "$name"
    echo "$folder/$name.zip"
else
    cmake -E tar czf "$folder/$name.tar.gz" "$name"
    echo "$folder/$name.tar.gz"
fi
