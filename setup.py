"""Builds the extension. Everything else about the package is in pyproject.toml."""

import os
import platform
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = ["-std=c11", "-O3", "-fvisibility=hidden", "-fno-math-errno", "-Wall", "-Wextra"]
KERNELS = Path("csrc/cpu/kernels")


def cpu_tiers() -> dict[str, list[str]]:
    """The instruction sets that each file in KERNELS is compiled for, with their flags."""
    tiers: dict[str, list[str]] = {"portable": []}
    if platform.machine().lower() in ("x86_64", "amd64"):
        tiers["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
        tiers["avx512"] = [*tiers["avx2"], "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]
    elif platform.machine().lower() in ("aarch64", "arm64"):
        tiers["neon"] = []
    return tiers


class Build(build_ext):
    """Generates the Vulkan sources, and compiles in parallel with flags that belong to files."""

    def build_extension(self, ext: Extension) -> None:
        temp = Path(self.build_temp)
        generated = Path("build/generated")
        generated.mkdir(parents=True, exist_ok=True)
        for script in sorted(Path("tools").glob("generate_*.py")):
            runpy.run_path(str(script))["generate"](generated)

        jobs = [(source, temp, []) for source in generated.glob("*.c")]
        for source in map(Path, ext.sources):
            if source.parent != KERNELS:
                jobs.append((source, temp, []))
                continue
            for tier, flags in cpu_tiers().items():
                defines = [f"-DNG_TIER={tier}", f"-DNG_TIER_{tier.upper()}"]
                jobs.append((source, temp / tier, [*flags, *defines, "-ffp-contract=fast"]))

        def compile_one(job: tuple[Path, Path, list[str]]) -> str:
            source, folder, flags = job
            return self.compiler.compile(
                [str(source)],
                output_dir=str(folder),
                include_dirs=[numpy.get_include(), str(generated)],
                extra_postargs=[*FLAGS, "-fno-wrapv", *flags],
            )[0]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_one, jobs))
        library = Path(self.get_ext_fullpath(ext.name))
        self.compiler.link_shared_object(objects, str(library), libraries=["m", "dl", "pthread"])
        # Python that starts in the checkout finds this package before an installed one.
        Path("nanogpt", library.name).unlink(missing_ok=True)
        shutil.copy(library, "nanogpt")


setup(
    ext_modules=[Extension("nanogpt._core", sorted(map(str, Path("csrc").rglob("*.c"))))],
    cmdclass={"build_ext": Build},
)
