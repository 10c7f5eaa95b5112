#!/usr/bin/env bash
# Tests or type-checks the library for each platform in docs/platforms.md, from x86-64 Debian.
# It installs what it needs, so run it as root, with micromamba on the PATH.
# Usage: platforms.sh [windows|windows_c|windows_instructions|aarch64|wasm|emscripten|others|msvc_object|bare|portable|emulated]...
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/toolchains.sh
source scripts/toolchains.sh
# shellcheck source=scripts/checking.sh
source scripts/checking.sh
library=(--package spawnpool --features "allocator-api2,plan,serde")

with_wine() {
    debian g++-mingw-w64-x86-64-posix gcc-mingw-w64-x86-64-win32 wine wine64
    export WINEPREFIX=$tools/wine WINEDEBUG=-all WINEPATH=$tools CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine
    # Rust's standard library needs this function, which Wine 8 lacks.
    x86_64-w64-mingw32-gcc -shared -x c -o "$tools/bcryptprimitives.dll" - -ladvapi32 <<<'
        unsigned char SystemFunction036(void *, unsigned long);
        int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }'
}

windows() {
    with_wine
    local target=(--target x86_64-pc-windows-gnu -Zbuild-std) demo=(-- demo --json --frames 300 --threads 2 --pools all)
    with_std_source test "${library[@]}" "${target[@]}" --lib --tests
    with_std_source run "${target[@]}" --package spawnpool-hosts
    # On this target, that lint does not see the `const` that is there.
    with_std_source clippy "${target[@]}" --package spawnpool --package spawnpool-cli --package spawnpool-c -- \
        -D warnings -A clippy::missing_const_for_thread_local
    # Fields 1 to 6 but the time: the digest, what was played, and the counts.
    under_wine=$(with_std_source run "${target[@]}" "${demo[@]}" | cut -d, -f1-3,5,6)
    native=$(cargo run "${demo[@]}" | cut -d, -f1-3,5,6)
    diff - <(echo "$native") <<<"$under_wine"
}

# Prints what fast-paths.sh counts on Linux. Under Wine, `sync-pool` and `pool-for-budget` have no fast path.
windows_instructions() {
    with_wine
    for name in global global-realloc tracked pool object-pool arena; do
        count=$(with_std_source run --quiet --release --manifest-path bench/Cargo.toml --package instructions \
            --target x86_64-pc-windows-gnu -Zbuild-std -- $name)
        echo "$name: ${count%$'\r'} instructions"
    done
}

# The archive for MinGW, the C library's tests, and a recording that is named from DWARF and from a PDB.
windows_c() {
    with_wine
    debian clang cmake lld
    local crate=$PWD/crates/spawnpool-c work=$tools/windows-c runtime
    local toolchain=-DCMAKE_TOOLCHAIN_FILE=$crate/cmake/mingw.cmake
    runtime=$(dirname "$(x86_64-w64-mingw32-g++-posix -print-file-name=libstdc++-6.dll)")
    WINEPATH+=";$runtime;/usr/x86_64-w64-mingw32/lib;$work/prefix/bin"
    rm -rf "$work"
    local archive
    archive=$(in_std_source scripts/archive.sh "$work" "$toolchain" -DSPAWNPOOL_CARGO_FLAGS=-Zbuild-std \
        -DSPAWNPOOL_CARGO_TARGET_DIR="$tools/target-source")
    (cd "$work" && cmake -E tar xf "$archive" && mv "${archive%.zip}" prefix)
    defines_only_ours x86_64-w64-mingw32-nm "$work/prefix/lib/libspawnpool_c.a"
    cmake -S "$crate/tests/guest" -B "$work/guest" "$toolchain" -DARCHIVE="$archive"
    cmake --build "$work/guest" --target game
    wine "$work/guest/game.exe"
    cmake -S "$crate/tests/outside" -B "$work/outside" "$toolchain" -DCMAKE_PREFIX_PATH="$work/prefix"
    cmake --build "$work/outside" --parallel 2
    ctest --test-dir "$work/outside" --output-on-failure --no-tests=error

    cargo build
    local linux windows=$work/prefix/bin/spawnpool.exe
    local game=("$crate/tests/recorded.c" -I"$work/prefix/include" -L"$work/prefix/lib" -lspawnpool_c -g)
    linux=$(realpath "${CARGO_TARGET_DIR:-target}/debug/spawnpool")
    cd "$work"
    x86_64-w64-mingw32-gcc-posix "${game[@]}" -o dwarf.exe
    clang --target=x86_64-w64-mingw32 "${game[@]}" -L"$runtime" -gcodeview -fuse-ld=lld -Wl,--pdb=,-s -o pdb.exe
    for program in dwarf.exe pdb.exe; do
        wine $program
        "$linux" report recorded.jsonl --debug-dir . >on-linux.txt
        wine "$windows" report recorded.jsonl >on-windows.txt
        for report in on-linux.txt on-windows.txt; do
            grep "the run has ended" $report
            grep "load_level at .*recorded.c:7" $report
            grep "Resident memory" $report
        done
    done
}

emscripten() {
    with_std_source clippy --package spawnpool --package spawnpool-c --target wasm32-unknown-emscripten -Zbuild-std=std,panic_abort -- -D warnings
}

aarch64() {
    debian gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
    # With large pages, the emulator crashes any program that names the calls of a backtrace.
    export RUST_BACKTRACE=0
    for page in 4096 16384 65536; do
        local emulator="qemu-aarch64 -p $page" naming=()
        ((page == 4096)) || naming=(--skip={an_outer_guard_,the_guard_fires_,assert_no_alloc_says_,assert_no_alloc_shows_})
        # The emulator passes on neither a filter of system calls nor a limit on addresses, and its
        # own memory is in the resident size.
        EMULATOR=$emulator CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$emulator \
            with_other_targets test "${library[@]}" --target aarch64-unknown-linux-gnu --no-fail-fast --lib --tests -- \
            --skip makes_no_system_call --skip out_of_memory_gives_null --skip a_huge_zeroed_block "${naming[@]}"
    done
    with_other_targets build --target aarch64-unknown-linux-gnu
    preload=$(find "$tools/target-others/aarch64-unknown-linux-gnu" -name PRELOAD -exec ls -t {} + | head -1)
    aarch64-linux-gnu-gcc -O1 -fno-builtin -pthread crates/spawnpool-cli/tests/commands/malloc_contract.c -o "$tools/contract"
    for case in symbols sizes calloc_zero realloc_keeps aligned usable_size free_errno early_late; do
        qemu-aarch64 -E "LD_PRELOAD=$preload" "$tools/contract" $case
    done
    # The jump in `execve` is this processor's code.
    aarch64-linux-gnu-gcc -x c - -o "$tools/launcher" <<<$'#include <unistd.h>\nint main(void) { execle("/usr/bin/env", "env", NULL, (char *[]){NULL}); }'
    qemu-aarch64 -E "LD_PRELOAD=$preload" -E "SPAWNPOOL_RUN_PROFILE=0:$tools/launcher.jsonl" "$tools/launcher" 2>/dev/null |
        grep ^SPAWNPOOL_RUN_PROFILE=
    # These functions sign their return addresses.
    aarch64-linux-gnu-gcc -g -w -fno-builtin -mbranch-protection=standard -x c - -o "$tools/signed" \
        <<<$'#include <stdlib.h>\nvoid hoard(void) { malloc(5000); }\nvoid load(void) { hoard(); }\nint main(void) { load(); }'
    head -1 crates/spawnpool-cli/tests/fixtures/profile-v3.jsonl >"$tools/signed.jsonl"
    qemu-aarch64 -cpu max -E "LD_PRELOAD=$preload" -E "SPAWNPOOL_RUN_PROFILE=0:$tools/signed.jsonl" "$tools/signed"
    cargo run -- report "$tools/signed.jsonl" --folded end | grep "main;load;hoard 5000"
}

wasm() {
    command -v node >/dev/null || debian nodejs
    # A test program here can print nothing. A failure is a trap, with the test's name in its stack.
    cat >"$tools/run-wasm" <<'END'
#!/usr/bin/env node
Error.stackTraceLimit = 40;
WebAssembly.instantiate(require("fs").readFileSync(process.argv[2]))
    .then(({ instance }) => process.exit(instance.exports.main(0, 0)));
END
    chmod +x "$tools/run-wasm"
    CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER=$tools/run-wasm RUSTFLAGS='--cfg getrandom_backend="unsupported"' \
        with_other_targets test "${library[@]}" --target wasm32-unknown-unknown --lib --tests
}

others() {
    for target in "${checked_targets[@]}"; do
        RUSTFLAGS=-Dwarnings with_other_targets check --target "$target" --package spawnpool --all-features \
            --package spawnpool-c --package spawnpool-cli
    done
}

# Without Microsoft's libraries a link must fail, but only for their names.
msvc_object() {
    debian lld llvm
    local object=$tools/msvc.obj said
    with_other_targets rustc --package spawnpool-c --crate-type staticlib --profile c-library --target x86_64-pc-windows-msvc -- --emit=obj="$object"
    cargo run --package localize-coff -- "$object" "$tools/sealed.obj"
    defines_only_ours llvm-nm "$tools/sealed.obj"
    said=$(lld-link /dll /noentry /nodefaultlib /errorlimit:0 /out:"$tools/sealed.dll" "$tools/sealed.obj" 2>&1 || true)
    grep -q "undefined symbol: memcpy" <<<"$said" && ! grep "^lld-link: error.*\(spawnpool\|rust\|ti3$\)" <<<"$said"
}

bare() {
    with_std_source build "${library[@]}" --no-default-features --target thumbv7em-none-eabihf -Zbuild-std=core,alloc
}

# The OS layer that Miri gets, on the real machine.
portable() {
    RUSTFLAGS="--cfg miri" CARGO_TARGET_DIR=$tools/target-portable cargo test "${library[@]}" --test pools --test any_platform
}

# As on macOS, iOS and Android, a pthread key that is older than ours frees the thread-locals.
emulated() {
    RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Ztls-model=emulated -Clink-arg=$(gcc -print-file-name=libgcc_eh.a)" \
        CARGO_TARGET_DIR=$tools/target-emulated cargo run --release --package spawnpool-hosts --target x86_64-unknown-linux-gnu
}

(($# > 0)) || set -- portable emulated bare others msvc_object wasm emscripten aarch64 windows windows_c
for platform; do
    ("$platform")
    echo "passed: $platform"
done
