# shellcheck shell=bash
# What the checks of the C library share. For other scripts to source.

# Shows what a command printed only if it fails.
quietly() {
    local said
    said=$("$@" 2>&1) || { grep -v "^\[ *[0-9]*%\]\| Passed \|^ *Start " <<<"$said"; return 1; }
}

# Usage: refused WORDS COMMAND...
refused() {
    local said
    if said=$("${@:2}" 2>&1) || ! grep -q "$1" <<<"$said"; then
        echo "$said"
        echo "expected a failure that says $1"
        return 1
    fi
}

# Fails unless the static library defines our names, and no others.
# Usage: defines_only_ours NM LIBRARY
defines_only_ours() {
    local names
    names=$("$1" --extern-only --defined-only --format=just-symbols "$2" | grep -v '^$\|:$')
    grep -qx spawnpool_malloc <<<"$names" && ! grep -v ^spawnpool_ <<<"$names"
}
