"""The frames of `nanogpt denoise`, with reading and writing overlapped with the work."""

import argparse
import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TextIO

lazy from tqdm import tqdm

from ..errors import DeviceError, DownloadError, FormatError
from ..terminal import printable
from .common import cause
from .frames import Frame
from .sequences import FramePaths

MOST_AHEAD = 4  # frames being read, and as many being written, while one is denoised


class Batch:
    """Denoises frames in turn, while threads read the next ones and write the last."""

    def __init__(
        self, frames: list[FramePaths], only: bool, args: argparse.Namespace, out: TextIO
    ) -> None:
        self.failures, self._only = 0, only
        self._frames, self._args, self._out = frames, args, out
        self._ahead = max(1, min(MOST_AHEAD, (os.cpu_count() or 1) // 2))
        self._reads: deque[Future[Frame]] = deque()
        self._writes: deque[tuple[FramePaths, Future[None]]] = deque()
        self._notes: list[str] = []
        self._bar: Any = None

    def run(self, make_denoiser: Callable[[], Callable[..., Any]]) -> None:
        with ThreadPoolExecutor(2 * self._ahead) as pool, self._progress_bar():
            try:
                self._run(pool, make_denoiser)
            finally:  # frames that are denoised are saved even after Ctrl-C
                self._finish_writes(leave=0)

    def _run(self, pool: ThreadPoolExecutor, make_denoiser: Callable[[], Any]) -> None:
        def read(frames: list[FramePaths]) -> None:
            self._reads.extend(pool.submit(Frame, paths, self._args) for paths in frames)

        read(self._frames[: self._ahead])
        function = make_denoiser()  # the device starts while the first frame is read
        for index, paths in enumerate(self._frames):
            with self._surviving(paths):
                try:
                    frame = self._reads.popleft().result()
                finally:
                    read(self._frames[index + self._ahead :][:1])
                self._report(frame.notes, paths)
                frame.denoise(function, self._advance)
                self._finish_writes(leave=self._ahead - 1)
                self._writes.append((paths, pool.submit(frame.write)))
                del frame
            self._advance(index + 1 - self._bar.n)

    def _finish_writes(self, leave: int) -> None:
        while len(self._writes) > leave:
            paths, write = self._writes.popleft()
            with self._surviving(paths):
                write.result()
                self._say(f"Saved {paths.output}", self._out)

    @contextlib.contextmanager
    def _surviving(self, paths: FramePaths) -> Iterator[None]:
        """Names a frame that fails. What would befall every frame ends the batch."""
        try:
            yield
        except DownloadError, DeviceError, BrokenPipeError:
            raise
        except (FormatError, ValueError, OSError, MemoryError) as error:
            if self._only:
                raise
            self.failures += 1
            name = f"{paths.image}: "
            self._say(f"nanogpt: {name}{cause(error).removeprefix(name)}", sys.stderr)

    def _report(self, notes: list[str], paths: FramePaths) -> None:
        if notes != self._notes:
            self._notes = notes
            for note in notes:
                self._say(f"{paths.image}: {note}", sys.stderr)

    @contextlib.contextmanager
    def _progress_bar(self) -> Iterator[None]:
        layout = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} frames [{elapsed}<{remaining}]"
        shown = len(self._frames) > 1 or sys.stderr.isatty()
        with tqdm(total=len(self._frames), bar_format=layout, disable=not shown) as self._bar:
            yield

    def _advance(self, frames: float) -> None:
        self._bar.update(min(frames, len(self._frames) - self._bar.n))

    def _say(self, text: str, file: TextIO) -> None:
        self._bar.write(printable(text), file)
