#!/usr/bin/env bash
# From the last commit, builds an sdist and a wheel from it, and checks the wheel's size, libraries
# and stubs. Then installs each, and the repository, beside nothing but the declared dependencies.
# That is three builds: CC="ccache cc" makes the later ones cheap.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH LD_LIBRARY_PATH VULKAN_SDK

python3 -m venv tools
python3 -m venv --without-pip clean
export PATH=$scratch/tools/bin:$PATH
pip install --quiet --no-compile --constraint "$root/.ci/requirements.txt" auditwheel build mypy patchelf

git clone --quiet "$root" source
python -m build --quiet source --outdir built
auditwheel repair built/*.whl --wheel-dir repaired 2>audit.log || { cat audit.log; exit 1; }
wheel=$(echo repaired/*.whl)
bytes=$(wc -c <"$wheel")
echo "$(basename "$wheel"): $bytes bytes"
((bytes <= 5000000))
if python -m zipfile --list "$wheel" | grep '\.libs/'; then exit 1; fi # it needs only the C library

for package in built/*.tar.gz "git+file://$root" "$wheel"; do
    pip --python clean uninstall --quiet --quiet --yes nanogpt
    pip --python clean install --quiet --no-compile "$package"
    clean/bin/python "$root/tools/try_installed.py"
    echo "$package trains, generates and denoises"
done

PYTHONPATH=$(echo clean/lib/*/site-packages) stubtest nanogpt._core
