"""Builds the extension. Everything else about the package is in pyproject.toml."""

import os
import platform
import shutil
import sys
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, "tools")
import recipe


def machine() -> str:
    """A universal Python on macOS would build for two at once, but their kernels differ."""
    if sys.platform != "darwin":
        return platform.machine()
    flags = os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}").split()
    if len(flags) != 2:
        raise SystemExit(f"ARCHFLAGS must name one architecture, and is {' '.join(flags)!r}")
    return flags[1]


class Build(build_ext):
    """Generates the Vulkan headers, and compiles in parallel with flags that belong to files."""

    def build_extension(self, ext: Extension) -> None:
        recipe.generate_headers()
        library = Path(self.get_ext_fullpath(ext.name))
        if sys.platform == "win32":
            self.build_with_zig(library)
        else:
            self.build_with_system_compiler(library)
        # Python that starts in the checkout finds this package before an installed one.
        Path("nanogpt", library.name).unlink(missing_ok=True)
        shutil.copy(library, "nanogpt")

    def build_with_system_compiler(self, library: Path) -> None:
        # Python's own flags ask for debug information, which would be most of the wheel.
        small = [] if self.debug or "CFLAGS" in os.environ else ["-g0"]

        def compile_one(unit: recipe.Unit) -> str:
            return self.compiler.compile(
                [str(unit.source)],
                output_dir=str(Path(self.build_temp, unit.tier)),
                include_dirs=[numpy.get_include()] if unit.source.parent.name == "python" else [],
                extra_postargs=[*unit.flags, *small],
            )[0]

        objects = recipe.compile_all(compile_one, recipe.units(machine()))
        self.compiler.link_shared_object(objects, str(library), libraries=["m", "dl", "pthread"])

    def build_with_zig(self, library: Path) -> None:
        """MSVC has no vector extensions, and MinGW's GCC misaligns AVX values on the stack."""
        includes = [f"-I{folder}" for folder in [numpy.get_include(), *self.include_dirs]]
        zig = recipe.Zig("x86_64-windows-gnu", Path(self.build_temp), includes)
        python = Path(sys.base_prefix, "libs", "python{}{}.lib".format(*sys.version_info))
        zig.link(recipe.compile_all(zig.compile, recipe.units("x86_64")), library, str(python))


setup(ext_modules=[Extension("nanogpt._core", [])], cmdclass={"build_ext": Build})
