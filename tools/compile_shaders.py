"""Compiles spirv/*.comp into the committed spirv/compiled/*.spv.

A source lists its variants in comments, one a line: `// variant: matmul_half HALF TILE=8` gives
matmul_half.spv, compiled with -DHALF -DTILE=8. Without such a line there is one variant, named
after the file. A variant that uses cooperative matrices is also given -DNATIVE_HALF. One with
KEEP_CALLS is not optimised, which would inline every function.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SHADERC = "2026.3"  # from conda-forge; another version gives other bytes
ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "spirv"
COMPILED = SOURCES / "compiled"


class Variant(NamedTuple):
    source: Path
    name: str
    defines: list[str]

    @property
    def output(self) -> Path:
        return COMPILED / f"{self.name}.spv"


def variants_of(source: Path) -> list[Variant]:
    lines = re.findall(r"^// variant: (.+)$", source.read_text(encoding="utf-8"), re.MULTILINE)
    return [Variant(source, name, rest) for name, *rest in map(str.split, lines or [source.stem])]


def run(*command: str | Path, stdin: bytes | None = None) -> bytes:
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


def compile_variant(variant: Variant) -> bytes:
    glslc = ["glslc", "-Werror", f"-I{ROOT / 'csrc'}", *(f"-D{d}" for d in variant.defines)]
    if re.search(rb"\bcoopmat\s*<", run(*glslc, "--target-env=vulkan1.3", "-E", variant.source)):
        # spirv-opt has miscompiled cooperative matrices and bf16, so these are left to the driver.
        target, flags = "vulkan1.3", ["-O0", "-DNATIVE_HALF"]
    else:
        target, flags = "vulkan1.1", ["-O0" if "KEEP_CALLS" in variant.defines else "-O"]
    code = run(*glslc, f"--target-env={target}", *flags, variant.source, "-o", "-")
    run("spirv-val", "--target-env", target, "-", stdin=code)
    return code


def refresh(variant: Variant, check: bool) -> str | None:
    """Brings one file up to date, or with `check` only compares it. Returns what is wrong."""
    try:
        code = compile_variant(variant)
    except subprocess.CalledProcessError as error:
        return f"{variant.name}: {error.stderr.decode().strip()}"
    if not variant.output.exists() or variant.output.read_bytes() != code:
        if check:
            return f"{variant.output.name} is stale: run tools/compile_shaders.py"
        variant.output.write_bytes(code)
    return None


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", help="only these, such as `norm`")
    parser.add_argument("--check", action="store_true", help="fail rather than change a file")
    args = parser.parse_args()
    if f"shaderc v{SHADERC}" not in run("glslc", "--version").decode():
        return f"glslc must be that of shaderc {SHADERC}"

    variants = [v for source in sorted(SOURCES.glob("*.comp")) for v in variants_of(source)]
    wanted = {Path(name).stem for name in args.sources}
    if unknown := wanted - {v.source.stem for v in variants}:
        return f"no such source in spirv/: {', '.join(sorted(unknown))}"
    chosen = [v for v in variants if not wanted or v.source.stem in wanted]
    COMPILED.mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        problems = [p for p in pool.map(lambda v: refresh(v, args.check), chosen) if p]

    for orphan in sorted(set(COMPILED.iterdir()) - {v.output for v in variants}):
        if args.check:
            problems.append(f"{orphan.name} has no source")
        else:
            orphan.unlink()
    return "\n".join(problems) or None


if __name__ == "__main__":
    sys.exit(main())
