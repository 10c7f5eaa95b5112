#!/usr/bin/env bash
# The long checks of docs/safety.md. It installs what it needs, so run it as root on x86-64 Debian,
# with micromamba on the PATH. FUZZ_SECONDS, FUZZ_TARGETS (a glob), MUTANTS_SINCE, MUTANTS_IN (folders of
# the library), MUTANTS_TESTS (its test programs), MUTANTS_SECONDS and SOAK_OPERATIONS set its length.
# Usage: safety.sh [asan|tsan|valgrind|soak|fuzz|mutants]...
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/toolchains.sh
source scripts/toolchains.sh
host=x86_64-unknown-linux-gnu
suites=(--no-fail-fast --package spawnpool --lib --test={pools,tracked,frames,crowds,any_platform,global,tracked_hazards,failing_heap,heap_use,without_sizes,recording,report_table})
# These measure the process's own memory and system calls, or call `fork` or `_exit`, which the tools take over.
unfit=(--skip makes_no_system_call --skip out_of_memory_gives_null --skip a_huge_zeroed_block --skip a_fork_
    --skip the_child_of_a_fork --skip sleeping_workers --skip a_mapping_each --skip up_to_a_bare_exit)

asan() {
    debian llvm
    # The tests leak their sources on purpose; `--test checks` shows that a correct program has no leak.
    local options=allocator_may_return_null=1 build=(--all-features --target "$host")
    export RUSTFLAGS=-Zsanitizer=address RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=$tools/target-asan
    UNDER=asan ASAN_OPTIONS=$options cargo test --package spawnpool --test checks "${build[@]}"
    ASAN_OPTIONS=$options:detect_leaks=0 cargo test "${suites[@]}" "${build[@]}" -- "${unfit[@]}"
}

tsan() {
    RUSTFLAGS=-Zsanitizer=thread TSAN_OPTIONS=allocator_may_return_null=1 with_std_source test "${suites[@]}" \
        --features allocator-api2,plan,serde --target $host -Zbuild-std -- "${unfit[@]}"
}

valgrind() {
    debian valgrind
    UNDER=valgrind cargo test --package spawnpool --all-features --test checks
    # It runs one thread at a time, so a thread that takes a lock in a tight loop starves the others.
    local starved=(--skip frames_that_race_with_workers --skip though_another_thread_was_ending_it)
    CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="valgrind --quiet --error-exitcode=1 --fair-sched=yes" \
        cargo test "${suites[@]}" --all-features -- "${unfit[@]}" "${starved[@]}"
}

fuzz() {
    command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
    mkdir -p fuzz/corpus/{pool,objects,arena,heap,map,scenario,profile,plan,json-save,binary-save}
    cp -r fuzz/seeds/* fuzz/corpus
    cp crates/spawnpool-cli/tests/fixtures/*.jsonl fuzz/corpus/profile
    cp crates/spawnpool/tests/fixtures/*.toml fuzz/corpus/plan
    cp crates/spawnpool/tests/fixtures/*.json fuzz/corpus/json-save
    cp crates/spawnpool/tests/fixtures/*.postcard fuzz/corpus/binary-save
    for corpus in fuzz/corpus/${FUZZ_TARGETS:-*}; do
        FUZZ_TARGET=${corpus##*/} RUSTC_BOOTSTRAP=1 cargo fuzz run --features libfuzzer,checks --debug-assertions \
            --target-dir "$tools/target-fuzz" any "$corpus" -- -max_total_time="${FUZZ_SECONDS:-600}" -verbosity=0 -print_final_stats=1
    done
}

soak() {
    cargo run --release --package spawnpool-fuzz --example soak -- "${SOAK_OPERATIONS:-1000000000}"
}

mutants() {
    command -v cargo-mutants >/dev/null || cargo install --locked cargo-mutants
    local folders tests
    read -ra tests <<<"${MUTANTS_TESTS:-pools tracked frames global}"
    read -ra folders <<<"${MUTANTS_IN:-.}"
    git diff "${MUTANTS_SINCE:-HEAD~}" -- "${folders[@]/#/crates/spawnpool/src/}" >"$tools/mutated.diff"
    # They come in a random order, so what fits in the time is a fair sample.
    CARGO_INCREMENTAL=1 CARGO_PROFILE_DEV_DEBUG=line-tables-only timeout --signal=INT "${MUTANTS_SECONDS:-3600}" \
        cargo mutants --shuffle --package spawnpool --features allocator-api2,plan,rayon,serde --in-diff "$tools/mutated.diff" \
        --output "$tools" "${tests[@]/#/--cargo-arg=--test=}" || (($? == 124))
    test -s "$tools/mutants.out/caught.txt" && diff /dev/null "$tools/mutants.out/missed.txt"
}

(($# > 0)) || set -- asan tsan valgrind soak fuzz mutants
for check; do
    ("$check")
    echo "passed: $check"
done
