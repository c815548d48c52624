"""How the extension is compiled, for setup.py and cross_compile.py. Paths start at the root."""

import os
import runpy
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

FLAGS = ["-std=c11", "-O3", "-fvisibility=hidden", "-fno-math-errno", "-fno-wrapv"]
WARNINGS = ["-Wall", "-Wextra"]
KERNELS = Path("csrc/cpu/kernels")
GENERATED = Path("build/generated")


class Unit(NamedTuple):
    """One run of the compiler. Only kernels have a tier."""

    source: Path
    tier: str
    flags: list[str]


def cpu_tiers(machine: str) -> dict[str, list[str]]:
    """The instruction sets that each file in KERNELS is compiled for, with their flags."""
    tiers: dict[str, list[str]] = {"portable": []}
    if machine.lower() in ("x86_64", "amd64"):
        tiers["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
        tiers["avx512"] = [*tiers["avx2"], "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]
    elif machine.lower() in ("aarch64", "arm64"):
        tiers["neon"] = []
    return tiers


def generate_headers() -> None:
    GENERATED.mkdir(parents=True, exist_ok=True)
    for script in sorted(Path("tools").glob("generate_*.py")):
        runpy.run_path(str(script))["generate"](GENERATED)


def units(machine: str) -> list[Unit]:
    common, found = [*FLAGS, *WARNINGS, f"-I{GENERATED}"], []
    for source in sorted(Path("csrc").rglob("*.c")):
        if source.parent != KERNELS:
            found.append(Unit(source, "", common))
            continue
        for tier, flags in cpu_tiers(machine).items():
            defines = [f"-DNG_TIER={tier}", f"-DNG_TIER_{tier.upper()}"]
            found.append(Unit(source, tier, [*common, *flags, *defines, "-ffp-contract=fast"]))
    return found


def compile_all(compile_one: Callable[[Unit], str], chosen: Iterable[Unit]) -> list[str]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, chosen))


class Zig(NamedTuple):
    """Clang with the C library of any target, from the `ziglang` package."""

    target: str
    folder: Path
    flags: list[str]

    def run(self, *arguments: str | Path) -> None:
        command = [sys.executable, "-m", "ziglang", "cc", "-target", self.target]
        subprocess.run([*command, *arguments], check=True)

    def compile(self, unit: Unit) -> str:
        output = self.folder / unit.tier / unit.source.with_suffix(".o")
        output.parent.mkdir(parents=True, exist_ok=True)
        self.run(*unit.flags, *self.flags, "-g0", "-c", unit.source, "-o", output)
        return str(output)

    def link(self, objects: list[str], library: Path, *flags: str) -> None:
        """The objects go in a file, as Windows limits a command's length."""
        listing, linked = self.folder / "objects.rsp", self.folder / library.name
        listing.write_text("".join(f'"{Path(o).as_posix()}"\n' for o in objects), encoding="utf-8")
        self.run("-shared", "-O2", "-s", f"@{listing}", *flags, "-o", linked)
        library.parent.mkdir(parents=True, exist_ok=True)
        linked.replace(library)  # and the import library stays behind
