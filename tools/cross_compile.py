"""Compiles and links the extension for Windows and macOS, with warnings as errors.

Needs `ziglang`, `vulkan-object`, and micromamba to fetch each platform's Python headers.
The libraries are left in build/cross/.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import recipe

PYTHON = "3.14"  # the newest that conda-forge has for these platforms
TARGETS = {  # by conda-forge's names: Zig's, and a wheel's
    "win-64": ("x86_64-windows-gnu", "win_amd64"),
    "osx-arm64": ("aarch64-macos", "macosx_14_0_arm64"),
    "osx-64": ("x86_64-macos", "macosx_14_0_x86_64"),
}


def fetch_headers(platform: str, wheel: str, prefix: Path) -> None:
    command = ["micromamba", "create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge"]
    command += ["--platform", platform, "--prefix", str(prefix.resolve()), f"python={PYTHON}"]
    subprocess.run(command, env=os.environ | {"CONDA_OVERRIDE_OSX": "14"}, check=True)
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"]
    subprocess.run([*command, "--platform", wheel, "--target", prefix / "pip", "numpy"], check=True)


def cross_compile(platform: str, quick: bool) -> None:
    (target, wheel), folder = TARGETS[platform], Path("build/cross", platform)
    prefix, machine = folder / "python", target.split("-")[0]
    if not any(prefix.rglob("numpyconfig.h")):
        shutil.rmtree(prefix, ignore_errors=True)  # what a failed fetch left
        fetch_headers(platform, wheel, prefix)
    python, numpy = (next(prefix.rglob(name)) for name in ("Python.h", "numpyconfig.h"))
    flags = ["-Werror", f"-isystem{python.parent}", f"-isystem{numpy.parent.parent}"]
    chosen = recipe.units(machine)
    if quick:
        *_, best = recipe.cpu_tiers(machine)
        chosen = [unit for unit in chosen if unit.tier in ("", best)]
        flags += ["-Xclang", "-disable-llvm-passes", "-emit-llvm"]
    zig = recipe.Zig(target, folder / "objects", flags)
    objects = recipe.compile_all(zig.compile, chosen)
    if quick:
        return
    if platform == "win-64":
        library = prefix / "libs" / f"python{PYTHON.replace('.', '')}.lib"
        zig.link(objects, folder / "_core.pyd", str(library))
    else:
        zig.link(objects, folder / "_core.so", "-undefined", "dynamic_lookup")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", nargs="+", choices=TARGETS)
    parser.add_argument("--quick", action="store_true", help="one tier, and no machine code")
    args = parser.parse_args()
    os.chdir(Path(__file__).resolve().parent.parent)
    recipe.generate_headers()
    for platform in args.platforms:
        cross_compile(platform, args.quick)


if __name__ == "__main__":
    main()
