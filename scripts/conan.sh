#!/usr/bin/env bash
# Lints the Conan recipe, or makes the static and the shared package with it and runs an example against each.
# Usage: conan.sh [lint|create]...
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/toolchains.sh
source scripts/toolchains.sh
[[ -x $tools/python/bin/conan ]] || { python3 -m venv "$tools/python" && "$tools/python/bin/pip" install --quiet 'conan>=2,<3' mypy ruff; }
PATH=$tools/python/bin:$PATH

lint() {
    ruff check --quiet --no-cache packaging/conan
    # Conan has no annotations.
    mypy --cache-dir /dev/null --disallow-untyped-defs --follow-imports skip --ignore-missing-imports packaging/conan/conanfile.py
}

create() {
    CONAN_HOME=$(mktemp -d)
    export CONAN_HOME
    trap 'rm -rf "$CONAN_HOME"' EXIT
    conan profile detect
    for shared in False True; do
        conan create packaging/conan --no-remote --options "*:shared=$shared" --conf "tools.cmake.cmake_layout:test_folder=$CONAN_HOME/test"
    done
}

(($# > 0)) || set -- lint create
for part; do
    ("$part")
done
