# shellcheck shell=bash
# Builds the C library as a game gets it, and installs it in $built. For the other scripts here to source.
built=$(realpath -m "${CARGO_TARGET_DIR:-target}/c-bench")
cmake -S . -B "$built/build" -DCMAKE_INSTALL_LIBDIR=. -DSPAWNPOOL_CARGO_TARGET_DIR="$built/.." >/dev/null
cmake --build "$built/build" >/dev/null
cmake --install "$built/build" --prefix "$built" >/dev/null
