# shellcheck shell=bash
# Installs the toolchains that the longer checks need, under target/tools. For other scripts to source.

tools=$(realpath -m "${CARGO_TARGET_DIR:-target}/tools")
mkdir -p "$tools"
checked_targets=(aarch64-apple-darwin x86_64-apple-darwin x86_64-pc-windows-msvc aarch64-apple-ios x86_64-linux-android)

debian() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

conda_forge() {
    [[ -d $tools/$1/conda-meta ]] || micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge "${@:2}" >&2
}

# Prints the folder of EnTT's headers, which Debian lacks.
entt_headers() {
    conda_forge entt --no-deps entt=3.16.0
    echo "$tools/entt/include"
}

# Cargo of the oldest Rust that we support, with the standard libraries of other targets.
with_other_targets() {
    local targets=("${checked_targets[@]}" aarch64-unknown-linux-gnu wasm32-unknown-unknown)
    targets=("${targets[@]/#/rust-std-}")
    conda_forge others rust=1.94.0 "${targets[@]/%/=1.94.0}"
    PATH=$tools/others/bin:$PATH CARGO_TARGET_DIR=$tools/target-others cargo "$@"
}

# Cargo of the installed Rust, able to build the standard library.
with_std_source() {
    in_std_source cargo "$@"
}

# Runs any command with that cargo on its path.
in_std_source() {
    local version sysroot
    version=$(rustc --version | cut -d' ' -f2)
    sysroot=$tools/sysroot-$version
    if [[ ! -e $sysroot/lib/rustlib/src ]]; then
        conda_forge "source-$version" --no-deps "rust-src=$version"
        rm -rf "$sysroot"
        cp -al "$(rustc --print sysroot)" "$sysroot" 2>/dev/null || cp -aT --remove-destination "$(rustc --print sysroot)" "$sysroot"
        [[ -e $sysroot/lib/rustlib/src ]] || ln -s "$tools/source-$version/lib/rustlib/src" "$sysroot/lib/rustlib/src"
    fi
    PATH=$sysroot/bin:$PATH LD_LIBRARY_PATH=$sysroot/lib RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=$tools/target-source "$@"
}
