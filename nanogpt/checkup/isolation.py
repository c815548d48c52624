"""Runs a job of worker.py in another process, which a driver may crash or hang."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

_TICK = 0.1  # seconds
# Messages have a file to themselves, as drivers print what they like.
_PROGRAM = """
import faulthandler, sys
faulthandler.enable(c_stack=False)
sys.path[:] = {path!a}
import json
from nanogpt.checkup import worker
with open(sys.argv[1], "w", buffering=1, encoding="ascii") as file:
    for message in worker.{job}(*{arguments!a}):
        print(json.dumps(message), file=file)
"""


class Outcome(NamedTuple):
    messages: list[dict[str, Any]]
    fault: str | None  # why the process did not end well
    hung: bool
    output: str


def isolated(job: str, *arguments: object, timeout: float, variables: Mapping[str, str]) -> Outcome:
    """`timeout` is the longest wait for the next message."""
    program = _PROGRAM.format(path=list(map(str, sys.path)), job=job, arguments=arguments)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        messages, output = Path(folder, "messages"), Path(folder, "output")
        messages.touch()
        with output.open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, "-c", program, messages],
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        status = _watch(process, messages, timeout)
        *lines, _unfinished = messages.read_bytes().split(b"\n")
        printed = output.read_text(encoding="utf-8", errors="replace")
    return Outcome(list(map(json.loads, lines)), _fault(status, timeout), status is None, printed)


def _watch(process: subprocess.Popen[bytes], messages: Path, timeout: float) -> int | None:
    """Its exit status, or None if it fell silent and was killed."""
    size = silent_ticks = 0  # unlike the clock, these stand still while the job is suspended
    try:
        while silent_ticks * _TICK < timeout:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(_TICK)
            before, size = size, messages.stat().st_size
            silent_ticks = 0 if size > before else silent_ticks + 1
        return None
    finally:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)  # one that is stuck in the kernel never ends


def _fault(status: int | None, timeout: float) -> str | None:
    if status is None:
        return f"no answer for {timeout:g} s"
    if status < 0:
        return f"crashed: {signal.strsignal(-status)}"
    return f"ended with status {status:#x}" if status else None
