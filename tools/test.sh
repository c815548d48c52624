#!/usr/bin/env bash
# Builds the package into .venv and runs the tests: all of them on the best kernels, and then those
# that use a device on each lower tier that this machine has. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -d .venv ] || python3 -m venv .venv
.venv/bin/pip install --quiet --editable '.[documents,hub,mpi,plot,test]'

devices=$(.venv/bin/nanogpt devices)
pytest=(.venv/bin/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal "$@")
export NANOGPT_THREADS=${NANOGPT_THREADS:-1} OPENBLAS_NUM_THREADS=1 # the workers use all cores
export MALLOC_ARENA_MAX=2 # or each of the driver's compiling threads keeps its peak
export GALLIVM_PERF=nopt # a software driver spends the tests' time compiling

on_tier() {
    echo "== ${*:2}"
    env "${@:2}" "${pytest[@]}" --device "$1" -m "not one_tier" ${only:+-k "$only"}
}

"${pytest[@]}"
[[ ${CI:-} ]] || on_tier cpu NANOGPT_CPU_TIER=portable # CI leaves it to sanitize.sh
if [[ $devices == *avx512* ]]; then on_tier cpu NANOGPT_CPU_TIER=avx2; fi
if [[ $devices == *matrix2* ]]; then on_tier vulkan NANOGPT_VULKAN_TIER=matrix; fi
if [[ $devices == *bf16* ]]; then
    on_tier vulkan NANOGPT_VULKAN_TIER=half
elif [[ $devices == *matrix* ]]; then
    # Only fp16 work used the matrices, and its op cases have met this tier's kernels in bf16.
    fp16='auto or fp16 or float16 and not bfloat16'
    only="($fp16) and (not test_ops.py or 65x63x129 or 2x65 or cached or weights)" \
        on_tier vulkan NANOGPT_VULKAN_TIER=half
fi
if [[ $devices == *vulkan:* ]]; then
    on_tier vulkan NANOGPT_VULKAN_TIER=plain NANOGPT_VULKAN_LIMITS=minimum
fi
