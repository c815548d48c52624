#!/usr/bin/env bash
# Runs tests on builds with sanitizers. Needs Linux, and a finished ordinary build for the generated
# sources. The CPU's tier is the portable one, unless NANOGPT_CPU_TIER names another.
#
#   tools/sanitize.sh                    what CI runs
#   tools/sanitize.sh address ARGUMENTS  pytest, with AddressSanitizer and UBSan
#   tools/sanitize.sh thread ARGUMENTS   pytest, with ThreadSanitizer
#   tools/sanitize.sh fuzz ARGUMENTS     tools/fuzz.py, with the first two; needs clang, and
#                                        a `python` that is 3.14 with atheris
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD tier=${NANOGPT_CPU_TIER:-portable}
read -ra cc <<<"${CC:-cc}"
python=$(python -c 'import sys; print(sys.executable)')
unset NANOGPT_CPU_TIER NANOGPT_VULKAN_VALIDATE NANOGPT_TEST_DATA

# Makes build/sanitize/$1 a copy of the package, whose extension has the flags that follow.
build() {
    local folder=build/sanitize/$1 flags=() other
    flags+=(-std=c11 -O1 -g1 -w -fPIC -fvisibility=hidden -fno-math-errno -I build/generated)
    flags+=(-Dalways_inline=unused) # forced inlining and unrolling, with checks, take minutes
    flags+=("-DNG_TIER=$tier" "-DNG_TIER_${tier^^}")
    [[ $tier == portable ]] || flags+=(-march=native)
    for other in $(grep -o 'ng_tier_\w\+' csrc/cpu/tier.h); do flags+=("-D$other=ng_tier_$tier"); done
    flags+=("${@:2}")
    read -ra includes < <("$python" -c \
        'import numpy, sysconfig; print("-I", numpy.get_include(), "-I", sysconfig.get_path("include"))')

    rm -rf "$folder"
    find csrc build/generated -type d -printf "$folder/%p\0" | xargs -0 mkdir -p
    cp -rp nanogpt "$folder"
    rm -f "$folder"/nanogpt/*.so
    find csrc build/generated -name '*.c' -print0 | xargs -0 -P "$(nproc)" -I FILE \
        "${cc[@]}" "${flags[@]}" "${includes[@]}" -c FILE -o "$folder/FILE.o"
    find "$folder" -name '*.o' -print0 |
        xargs -0 "${cc[@]}" "${@:2}" -shared -o "$folder/nanogpt/_core.so"
}

# Runs Python on build $1 with the runtime $2. It starts in that build's folder, or else it and the
# processes that it starts would import the checkout's package.
run() (
    cd "build/sanitize/$1"
    ln -sfn "$root/tests" tests
    # C++ libraries throw exceptions through the runtime, which must find the real function at once.
    export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} OPENBLAS_NUM_THREADS=1
    exec setarch -R env LD_PRELOAD="$2 libstdc++.so.6" "$python" "${@:3}"
)

pytest=(-m pytest --quiet --capture sys --config-file "$root/pyproject.toml" --rootdir .)
checks=(-fsanitize=address,undefined -fno-sanitize-recover=all)
# Python itself leaks at exit. tests/faulty_system.c counts the extension's own blocks.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=32:malloc_context_size=0
export UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS=halt_on_error=1:ignore_noninstrumented_modules=1:die_after_fork=0

address() { run address "$("${cc[@]}" -print-file-name=libasan.so)" "${pytest[@]}" "$@"; }
thread() { run thread "$("${cc[@]}" -print-file-name=libtsan.so)" "${pytest[@]}" "$@"; }

case ${1:-all} in
all)
    build address "${checks[@]}"
    build thread -fsanitize=thread
    parallel=(--numprocesses auto --maxprocesses 8 --dist worksteal)
    echo "== AddressSanitizer and UBSan: the $tier kernels"
    address "${parallel[@]}" tests --device cpu -m "not one_tier" \
        --ignore tests/test_loaded_logits.py --ignore tests/test_mpi.py # mostly other libraries
    echo "== AddressSanitizer and UBSan: parsers, failures and the Vulkan runtime"
    address "${parallel[@]}" tests/test_{tokenizers,unet_weights,fuzzing,cpu_conv}.py \
        "tests/test_allocation_failures.py::test_each_allocation_may_fail[cpu]" \
        tests/test_vulkan.py::test_{eager_work_stays_in_order_as_memory_is_reused,profile_times_each_kernel} \
        "tests/test_device_failures.py::test_a_lost_device_refuses_all_work_and_spoils_no_file[vulkan-vkQueueSubmit]"
    echo "== ThreadSanitizer: the pool and the queue"
    NANOGPT_THREADS=3 thread "${parallel[@]}" tests/test_{cpu,endurance,tensor,vulkan}.py \
        -k "threads_share or eight_threads_read or several_threads or idle_threads"
    ;;
address) build address "${checks[@]}" && address "${@:2}" ;;
thread) build thread -fsanitize=thread && thread "${@:2}" ;;
fuzz)
    cc=(clang)
    # C11 leaves NULL + 0 undefined, but no compiler does. Clang takes minutes to optimise checks.
    build fuzz "${checks[@]}" -fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow -O0
    # atheris stops at Python 3.14, which has no `lazy import`. Only annotations import in a circle.
    find build/sanitize/fuzz/nanogpt -name '*.py' \
        -exec sed -Ei 's/^lazy (.*)/try: \1\nexcept ImportError: pass/' {} +
    run fuzz "$("$python" -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so" \
        "$root/tools/fuzz.py" "${@:2}"
    ;;
esac
