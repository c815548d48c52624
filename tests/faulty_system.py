"""Calls in a new process, with faulty_system.c between the extension and the system."""

import ctypes
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from nanogpt import _core


class System:
    """The library's functions, and its variables as attributes."""

    def __init__(self, path):
        library = vars(self)["library"] = ctypes.CDLL(path)
        library.process_bytes.restype = ctypes.c_long
        library.attach(os.fsencode(_core.__file__))

    def __getattr__(self, name):
        return ctypes.c_long.in_dll(self.library, name).value

    def __setattr__(self, name, value):
        ctypes.c_long.in_dll(self.library, name).value = value

    def break_command(self, name, result):
        self.broken_result = result
        (ctypes.c_char * 64).in_dll(self.library, "broken_name").value = name.encode()


@pytest.fixture(scope="session", name="on_faulty_system")
def on_faulty_system_fixture(tmp_path_factory):
    """Calls `function(system, *arguments)` in a process that must end cleanly. Gives its output."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc")
    folder = tmp_path_factory.mktemp("faulty")
    source, library = Path(__file__).with_suffix(".c"), str(folder / "system.so")
    plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], env=plain, check=True)

    def run(function, *arguments, **environment):
        module, name = function.__module__, function.__name__
        code = (
            f"import faulty_system, {module};"
            f"{module}.{name}(faulty_system.System({library!r}), *{arguments!r})"
        )
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
        command = [sys.executable, "-X", "faulthandler", "-c", code]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    return run
