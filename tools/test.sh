#!/usr/bin/env bash
# Builds the package into .venv and runs the tests: all of them on the best kernels, and then those
# that use a device on each lower tier that this machine has. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -d .venv ] || python3 -m venv .venv
.venv/bin/pip install --quiet --editable '.[documents,hub,mpi,plot,test]'

devices=$(.venv/bin/nanogpt devices)
pytest=(.venv/bin/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal "$@")
export NANOGPT_THREADS=${NANOGPT_THREADS:-1} # the workers use all cores already

on_tier() {
    echo "== ${*:2}"
    env "${@:2}" "${pytest[@]}" --device "$1" -m "not one_tier"
}

"${pytest[@]}"
on_tier cpu NANOGPT_CPU_TIER=portable
if [[ $devices == *avx512* ]]; then on_tier cpu NANOGPT_CPU_TIER=avx2; fi
if [[ $devices == *matrix2* ]]; then on_tier vulkan NANOGPT_VULKAN_TIER=matrix; fi
if [[ $devices == *matrix* ]]; then on_tier vulkan NANOGPT_VULKAN_TIER=half; fi
if [[ $devices == *vulkan:* ]]; then
    on_tier vulkan NANOGPT_VULKAN_TIER=plain NANOGPT_VULKAN_LIMITS=minimum
fi
