# shellcheck shell=bash
# For a game's script to source. It runs that script again with no network and with mounts of its own,
# in a temporary folder that is also its home. KEEP=1 keeps the folder.

if [[ -z ${GAME_IS_ISOLATED:-} ]]; then
    namespaces=(--net --mount)
    ((EUID == 0)) || namespaces+=(--map-root-user)
    GAME_IS_ISOLATED=1 exec unshare "${namespaces[@]}" bash "$0" "$@"
fi

clean_up() {
    (($1 == 0)) || tail -n 20 "$T/log" >&2
    if [[ -n ${KEEP:-} ]]; then echo "kept $T" >&2; else rm -rf "$T"; fi
}

# For a game that ignores its seed option. Only this mount namespace sees the change.
seed_urandom() {
    perl -e 'srand $ARGV[0]; print pack "V", rand 2**32 for 1..65536' "${SEED:-42}" > entropy
    mount --bind entropy /dev/urandom
}

T=$(mktemp -d)
trap 'clean_up $?' EXIT
cd "$T" || exit
export HOME=$T XDG_DATA_HOME=$T/data XDG_CONFIG_HOME=$T/config XDG_CACHE_HOME=$T/cache LC_ALL=C.UTF-8
export PATH=$PATH:/usr/games:/usr/sbin
