#!/usr/bin/env bash
# Checks that a game builds from the archive for Linux with no Rust, and that linking it changes nothing else.
# Usage: linking.sh ARCHIVE
set -euo pipefail
archive=$(realpath "${1:?name the archive}")
cd "$(dirname "$0")/.."
# shellcheck source=scripts/checking.sh
source scripts/checking.sh
root=$PWD
sources=$root/crates/spawnpool-c/tests/guest
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir prefix
tar -xf "$archive" --strip-components=1 -C prefix
library=$work/prefix/lib/libspawnpool_c.a
with_library=(-I"$work/prefix/include" "$library" -pthread -ldl -lm)

# The path has each of the system's tools but Rust's.
mkdir tools
ln -s /usr/bin/* tools
rm -f tools/{cargo,rustc,rustup}*
without_rust() { env PATH="$work/tools" HOME="$work" "$@"; }

under_run() { XDG_CACHE_HOME=$work cargo run --quiet --manifest-path "$root/Cargo.toml" -- run "$@"; }

builds_without_rust() {
    local ways=(-DARCHIVE="$archive" -DCMAKE_PREFIX_PATH="$work/prefix") turn=0
    for linker in bfd lld gold; do
        quietly without_rust LDFLAGS=-fuse-ld=$linker cmake -S "$sources" -B game "${ways[turn++ % 2]}" -DCMAKE_BUILD_TYPE=Release
        quietly without_rust cmake --build game
        quietly without_rust cmake --install game --prefix installed --strip
        installed/bin/game
        game/tool/tool
        [[ $(find installed -type f) == installed/bin/game ]]
        # It is twice the size if the linker keeps what nothing uses.
        (($(stat --format=%s installed/bin/game) < 1200000))
        rm -r game installed
    done
    refused "needs cargo" without_rust cmake -S "$root" -B source -DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF
    ls prefix/{LICENSE-MIT,LICENSE-APACHE,licences/toml/LICENSE-MIT,licences/rust-standard-library.html} >/dev/null
}

adds_nothing_to_an_install() {
    quietly cmake -S "$sources" -B game -DSOURCE="$root"
    [[ $(grep -rl 'file(INSTALL' game --include=cmake_install.cmake) == game/cmake_install.cmake ]]
}

links_by_pkg_config_alone() {
    local flags
    read -ra flags < <(PKG_CONFIG_PATH=prefix/lib/pkgconfig pkg-config --static --cflags --libs spawnpool)
    cc -static "$sources/small_game.c" "${flags[@]}" -Wl,--fatal-warnings -o static
    ./static
}

leaves_other_names_alone() {
    defines_only_ours nm "$library"
    cat >other.rs <<<'#[unsafe(no_mangle)] extern "C" fn catches() -> bool { std::panic::catch_unwind(|| panic!()).is_err() }'
    cat >other.c <<<'_Bool catches(void); __attribute__((constructor)) static void check(void) { if (!catches()) __builtin_trap(); }'
    rustc --edition 2024 -O -Clto --crate-type staticlib other.rs
    # That library has maths of its own, so the system's comes before it.
    for linker in bfd gold lld; do
        cc -fuse-ld=$linker "$sources/small_game.c" other.c -lm libother.a "${with_library[@]}" -o ours_last
        cc -fuse-ld=$linker "$sources/small_game.c" other.c "${with_library[@]}" libother.a -o ours_first
        quietly ./ours_last
        quietly ./ours_first
    done
}

each_plugin_has_its_own_copy() {
    for compiler in g++ clang++; do
        local build=("$compiler" -std=c++17 -DSPAWNPOOL_STATIC -Werror "$sources/own_copies.cpp" "${with_library[@]}")
        "${build[@]}" -shared -fPIC -DPLUGIN=physics -o libphysics.so
        "${build[@]}" -shared -fPIC -DPLUGIN=audio -o libaudio.so
        "${build[@]}" -L. -lphysics -laudio -Wl,-rpath,"$work" -o own_copies
        ./own_copies
    done
    for version in 1 2; do
        cc -shared -fPIC -DVERSION=$version "$sources/reloaded_plugin.c" "${with_library[@]}" -o plugin$version.so
    done
    [[ $(nm --dynamic --defined-only --format=just-symbols plugin1.so) == update ]]
    cc "$sources/reloads.c" -pthread -ldl -o reloads
    ./reloads
}

blocks_cross_to_another_runtime() {
    local build=(c++ -std=c++17 -O1 "$sources/other_runtime.cpp")
    "${build[@]}" -DPLUGIN -shared -fPIC -static-libstdc++ -Wl,--exclude-libs,ALL,-z,now -o liblinked.so
    cp liblinked.so loaded.so
    cp liblinked.so deep.so
    for ours in "$library" "$work/prefix/lib/libspawnpool_c.so"; do
        "${build[@]}" -Iprefix/include "$ours" -L. -llinked -ldl -Wl,-rpath,"$work:$work/prefix/lib" -o other_runtime
        ./other_runtime ./loaded.so ./deep.so
        under_run ./other_runtime ./loaded.so ./deep.so
    done

    c++ -std=c++17 -DPLUGIN -shared -fPIC -Wl,-Bsymbolic "$sources/replacing_plugin.cpp" "${with_library[@]}" -o replacing.so
    c++ -std=c++17 "$sources/replacing_plugin.cpp" -ldl -o host
    ./host ./replacing.so
    under_run ./host ./replacing.so
}

starts_while_a_thread_loads_plugins() {
    cc -shared -fPIC -DPLUGIN "$sources/early_loader.c" -o slow.so
    cc -shared -fPIC "$sources/early_loader.c" -pthread -ldl -o libearly.so
    c++ -std=c++17 -DSPAWNPOOL_REPLACE_NEW_DELETE -include spawnpool.hpp -x c++ - -x none "${with_library[@]}" \
        -L. -learly -Wl,-rpath,"$work" -o early <<<'extern "C" void stop_loading(); int main() { stop_loading(); }'
    for _ in {1..50}; do ./early; done
}

sanitizers_see_each_block() {
    local build=(c++ -std=c++17 -g "$sources/after_delete.cpp" "${with_library[@]}" -o buggy)
    "${build[@]}" -fsanitize=address
    refused "heap-use-after-free" ./buggy
    "${build[@]}" -fsanitize=leak -DLEAK
    refused "Direct leak" ./buggy
    "${build[@]}"
    refused "Invalid write of size 8" valgrind --quiet --error-exitcode=1 ./buggy
    for flags in "g++ -O3" "clang++ -O2" "g++ -O2 -s -static-libstdc++"; do
        $flags "${build[@]:1}" -gdwarf-4 -DLEAK
        valgrind --quiet --error-exitcode=1 --leak-check=no ./buggy
        refused "definitely lost" valgrind --quiet --error-exitcode=1 --leak-check=full ./buggy
    done
}

headers_say_what_they_need() {
    local compile=(c++ -fsyntax-only -Iprefix/include -x c++ -)
    local user=$'#include <spawnpool.hpp>\nspawnpool::memory_resource *resource;'
    refused "need C++17" "${compile[@]}" -std=c++14 <<<"$user"
    "${compile[@]}" -std=c++17 -D__ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__=140000 <<<"$user"
    refused "memory_resource. in namespace" "${compile[@]}" -std=c++17 -D__ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__=130000 <<<"$user"
}

for check in builds_without_rust adds_nothing_to_an_install links_by_pkg_config_alone leaves_other_names_alone \
    each_plugin_has_its_own_copy blocks_cross_to_another_runtime starts_while_a_thread_loads_plugins \
    sanitizers_see_each_block headers_say_what_they_need; do
    echo "linking: $check"
    $check
done
