name: archives

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  archive:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest glibc at hand, since the shared library and the command need the one that they were built on.
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: windows-latest, target: x86_64-pc-windows-msvc }
          - { os: macos-latest, target: aarch64-apple-darwin, flags: -DCMAKE_OSX_ARCHITECTURES=arm64 }
          - { os: macos-latest, target: x86_64-apple-darwin, flags: -DCMAKE_OSX_ARCHITECTURES=x86_64 }
          - os: ubuntu-22.04
            target: x86_64-pc-windows-gnu
            packages: g++-mingw-w64-x86-64-posix
            flags: -DCMAKE_TOOLCHAIN_FILE=$PWD/crates/spawnpool-c/cmake/mingw.cmake
          - os: ubuntu-22.04
            target: aarch64-linux-android
            options: --without-command
            flags: -DCMAKE_TOOLCHAIN_FILE=$ANDROID_NDK_ROOT/build/cmake/android.toolchain.cmake -DANDROID_ABI=arm64-v8a -DANDROID_PLATFORM=24
          - os: macos-latest
            target: aarch64-apple-ios
            options: --without-command
            flags: -DCMAKE_SYSTEM_NAME=iOS -DCMAKE_OSX_ARCHITECTURES=arm64
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal --target ${{ matrix.target }}
      - run: rustup default 1.95.0
      - if: matrix.packages
        run: sudo apt-get update && sudo apt-get install -y ${{ matrix.packages }}
      - run: scripts/archive.sh ${{ matrix.options }} archives ${{ matrix.flags }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: archives/*
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: archive
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum spawnpool-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft spawnpool-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
