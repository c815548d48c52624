"""Runs untrusted Jinja templates in a process of their own.

Jinja's sandbox keeps a template from files and Python objects, but one operation such as
`9 ** (9 ** 9)` can take any time or memory, and only the system can stop it. This file is also that
process's script, so it imports nothing from the package. Requests and replies are lines of JSON.
"""

import atexit
import contextlib
import faulthandler
import functools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

# Each limit is for a short conversation, and grows as much again with every GROWTH characters.
MAX_SECONDS = 2.0
MAX_BYTES = 256 << 20
MAX_CHARACTERS = 1 << 19
GROWTH = 1 << 18
MAX_MESSAGE_LENGTH = 500


class RefusalError(Exception):
    """The template's own objection to its variables."""


class TemplateError(Exception):
    """The template failed, or passed a limit."""


class _Renderer:
    """The process, which starts on first use and again after a template has ended it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: object) -> Any:
        """The reply, or None if the process has died over it."""
        with self._lock:
            reply = None
            try:
                if self._process is None or self._process.poll() is not None:
                    self._start()
                reply = self._exchange(request)
            finally:
                if reply is None:  # after Ctrl-C, its reply would be taken for the next one
                    self.stop()
            return reply

    def _start(self) -> None:
        self.stop()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        if self._exchange(_request("", {}, 1)) != {"text": ""}:
            raise OSError(f"{sys.executable} could not be started to render chat templates")

    def _exchange(self, request: object) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        return json.loads(line) if line.endswith(b"\n") else None

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def disown(self) -> None:
        """For a forked child. A thread that it lacks may hold this lock, or those of the pipes."""
        if self._process:
            self._process.returncode = 0
            _inherited.append(self._process)
        self._lock, self._process = threading.Lock(), None


_renderer = _Renderer()
_inherited: list[object] = []
atexit.register(_renderer.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renderer.disown)


def _request(source: str, variables: Mapping[str, Any], scale: float) -> list[Any]:
    limits = MAX_SECONDS * scale, int(MAX_BYTES * scale), int(MAX_CHARACTERS * scale)
    return [source, variables, *limits]


def render(source: str, variables: Mapping[str, Any], characters: int) -> str:
    """The template's text, within the limits for a conversation of so many characters."""
    scale = 1 + characters / GROWTH
    match _renderer.ask(_request(source, variables, scale)):
        case {"text": str(text)}:
            return text
        case {"refusal": message}:
            raise RefusalError(message)
        case {"failure": message}:
            raise TemplateError(message)
    raise TemplateError(f"it crashed, or ran for over the limit of {MAX_SECONDS * scale:.1f} s")


# The rest runs in the other process.


def _refuse(message: str) -> NoReturn:
    raise RefusalError(message)


@functools.lru_cache(maxsize=8)
def _compile(source: str) -> Any:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    # The `generation` block only marks replies for transformers, and `with` renders the same.
    return environment.from_string(re.sub(r"(\{%-?\s*(?:end)?)generation\b", r"\1with", source))


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Ends the process. Processor time is counted where it can be, as the machine may be busy."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(10 * seconds, exit=True)
        yield
        faulthandler.cancel_dump_traceback_later()
    else:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
        signal.setitimer(signal.ITIMER_PROF, seconds)
        yield
        signal.setitimer(signal.ITIMER_PROF, 0)


@contextlib.contextmanager
def _memory_limit(size: int) -> Iterator[None]:
    """Makes allocations fail beyond so many more bytes. Only Linux enforces such a limit."""
    if sys.platform != "linux":
        yield
        return
    import resource

    with open("/proc/self/statm", "rb") as file:  # noqa: PTH123
        size += int(file.read().split()[0]) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (size if soft < 0 else min(size, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))


def _reply(
    source: str, variables: Mapping[str, Any], seconds: float, size: int, length: int
) -> dict[str, str]:
    with _time_limit(seconds), _memory_limit(size):
        try:
            text = _compile(source).render(variables)
            if len(text) > length:
                return {"failure": f"it gives {len(text)} characters, over the limit of {length}"}
            text.encode()  # no tokeniser takes half a character
        except MemoryError:
            return {"failure": f"it needs more than the limit of {size} bytes"}
        except Exception as error:  # a template is a program, and may fail in any way
            kind = "refusal" if isinstance(error, RefusalError) else "failure"
            return {kind: str(error)[:MAX_MESSAGE_LENGTH]}
        return {"text": text}


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches both, and the parent decides
    sys.path[:] = sys.argv[1:]
    for request in sys.stdin.buffer:
        print(json.dumps(_reply(*json.loads(request))), flush=True)
