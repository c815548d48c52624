#!/usr/bin/env bash
# Lints and type-checks all code, and checks that the SPIR-V is fresh.
# Needs .ci/requirements.txt, a finished build, and glslc and spirv-val on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

ruff check
ruff format --check
mypy
python tools/compile_shaders.py --check
find csrc -name '*.[ch]' -print0 | xargs -0 clang-format --dry-run --Werror

read -ra includes < <(python -c \
    'import numpy, sysconfig; print("-isystem", numpy.get_include(), "-isystem", sysconfig.get_path("include"))')
flags=(-std=c11 -Wall -Wextra -DNG_TIER=portable -DNG_TIER_PORTABLE -isystem build/generated)
flags+=(-Xclang -analyzer-config -Xclang max-nodes=50000) # paths through loops never run out
# The table of functions is left out: clang-tidy's time is exponential in the depth of initialisers.
find csrc -name '*.c' ! -path csrc/ops/functions.c -print0 |
    xargs -0 -P "$(getconf _NPROCESSORS_ONLN)" -I FILE \
        clang-tidy --quiet FILE -- "${flags[@]}" "${includes[@]}"
