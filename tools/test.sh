#!/usr/bin/env bash
# Builds the package into .venv and runs the tests: all of them on the best kernels, and then those
# that use a device on each lower tier. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -d .venv ] || python3 -m venv .venv
.venv/bin/pip install --quiet --editable '.[test]'

run() {
    echo "== $*"
    env "$@" .venv/bin/pytest --quiet --numprocesses auto --maxprocesses 8 "${options[@]}"
}

options=("$@")
run

options=(--device cpu "$@")
run NANOGPT_CPU_TIER=portable
if .venv/bin/nanogpt devices | grep ' cpu .*avx512' >/dev/null; then run NANOGPT_CPU_TIER=avx2; fi

if .venv/bin/nanogpt devices | grep ' vulkan:' >/dev/null; then
    options=(--device vulkan "$@")
    if .venv/bin/nanogpt devices | grep matrix2 >/dev/null; then run NANOGPT_VULKAN_TIER=matrix; fi
    run NANOGPT_VULKAN_TIER=half
    run NANOGPT_VULKAN_TIER=plain NANOGPT_VULKAN_LIMITS=minimum
fi
