name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      # The tests of what must not compile quote this version's messages.
      - run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt
      - run: rustup default 1.95.0
      - run: cargo fmt --all --check
      - run: cargo clippy --locked --workspace --all-targets -- -D warnings
      - run: cargo test --locked --workspace
      - run: cargo run --locked --release -- demo --json --frames 500

  msvc:
    runs-on: windows-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal
      - run: rustup default 1.95.0
      - run: cmake -S crates/spawnpool-c/tests/outside -B build "-DSPAWNPOOL_SOURCE=${{ github.workspace }}"
      - run: cmake --build build --config RelWithDebInfo
      - run: ctest --test-dir build --build-config RelWithDebInfo --output-on-failure --no-tests=error

  miri:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # Pointers are rebuilt from exposed provenance, and budgets and examples leak on purpose.
      MIRIFLAGS: -Zmiri-permissive-provenance -Zmiri-ignore-leaks -Zmiri-disable-isolation
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install nightly --profile minimal --component miri,rust-src
      - run: cargo +nightly miri test --locked --package spawnpool --features allocator-api2 --doc
      - run: cargo +nightly miri test --locked --package spawnpool --features allocator-api2 --test pools boxes
