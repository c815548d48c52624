"""Requests, and the queue in which they take turns."""

import contextlib
import math
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any
lazy import asyncio

from ..autograd import no_grad
from ..background import Condition, start_thread
from ..errors import QueueFullError
from .results import Token


class Queue:
    """The oldest request that is not paused runs. One lock guards it and all its requests."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.lock = threading.RLock()  # Ctrl-C cannot leave this held, unlike `with changed`
        self.changed = Condition(self.lock)
        self.requests: list[Request[Any]] = []
        self.running: Request[Any] | None = None

    def __len__(self) -> int:
        with self.lock:
            return len(self.requests) - (self._leader() is not None)

    def _leader(self) -> Request[Any] | None:
        return self.running or next((r for r in self.requests if r._allowance), None)

    def join(self, request: Request[Any]) -> None:
        with self.lock:
            self.requests.append(request)
            if len(self) > self.limit:
                self.requests.pop()
                raise QueueFullError(f"{self.limit} requests are waiting already; see max_queue")

    def leave(self, request: Request[Any]) -> None:
        with self.lock:
            self.requests = [other for other in self.requests if other is not request]
            self.release(request)
            self.changed.notify_all()

    def release(self, request: Request[Any]) -> None:
        if self.running is request:
            self.running = None
            self.changed.notify_all()

    def acquire(self, request: Request[Any]) -> bool:
        if self._leader() is request:
            self.running = request
        return self.running is request


class Request[R]:
    """Work that runs in the background. Iterate over it for its tokens, or await it."""

    def __init__(self, queue: Queue, work: Callable[[Request[R]], R], paused: bool = False) -> None:
        self._queue, self._work = queue, work
        self._allowance = 0 if paused else math.inf  # steps that it may still take
        self._cancelled = self._done = False
        self._tokens: list[Token] = []
        self._outcome: list[R] | BaseException = []
        self._listeners: set[Callable[[], object]] = set()

    @property
    def state(self) -> str:
        """One of "waiting", "running", "paused" and "done"."""
        with self._queue.lock:
            if self._done or self._queue.running is self:
                return "done" if self._done else "running"
            return "waiting" if self._allowance else "paused"

    @property
    def text(self) -> str:
        """What it has written so far."""
        return "".join(token.text for token in self._tokens[:])

    def result(self, timeout: float | None = None) -> R:
        """Waits for the end, and returns the result or raises the request's error."""
        with self._queue.lock:
            if not self._queue.changed.wait_for(lambda: self._done, timeout):
                raise TimeoutError(f"the request is still {self.state} after {timeout} s")
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome[0]

    def cancel(self) -> None:
        """Ends it soon. Its result is what it has so far, with the reason "cancelled"."""
        with self._queue.lock:
            self._cancelled = True
            self._queue.changed.notify_all()

    def pause(self) -> None:
        """Returns once it has stopped. It keeps its cache, and other requests may run."""
        self._allow(0)

    def resume(self) -> None:
        with self._queue.lock:
            self._allowance = math.inf
            self._queue.changed.notify_all()

    def step(self, count: int = 1) -> list[Token]:
        """Runs so many steps and pauses again. Returns the tokens that became final."""
        known = len(self._tokens)
        self._allow(max(count, 0))
        if self._done:
            self.result()
        return self._tokens[known:]

    def _allow(self, steps: int) -> None:
        with self._queue.lock:
            self._allowance = steps
            self._queue.changed.notify_all()
            self._queue.changed.wait_for(
                lambda: self._done or self._allowance == math.inf or self.state == "paused"
            )

    def __iter__(self) -> Iterator[Token]:
        seen = 0
        while True:
            with self._queue.lock:
                while not self._done and len(self._tokens) == seen:
                    self._queue.changed.wait()
                fresh, done = self._tokens[seen:], self._done
            yield from fresh
            seen += len(fresh)
            if done:
                self.result()
                return

    async def __aiter__(self) -> AsyncGenerator[Token]:
        loop, news = asyncio.get_running_loop(), asyncio.Event()

        def listener() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(news.set)

        self._listeners.add(listener)
        try:
            seen, done = 0, False
            while not done:
                news.clear()
                with self._queue.lock:
                    fresh, done = self._tokens[seen:], self._done
                for token in fresh:
                    yield token
                seen += len(fresh)
                if not done:
                    await news.wait()
            self.result()
        finally:
            self._listeners.discard(listener)

    def __await__(self) -> Generator[Any, None, R]:
        async def finish() -> R:
            try:
                async for _ in self:
                    pass
            finally:
                self.cancel()
            return self.result()

        return finish().__await__()

    def _take_turn(self, wanted: int) -> int:
        """For the work: waits until it may run, and gives the steps it may take; 0 to stop."""
        queue = self._queue
        with queue.lock:
            if not self._allowance:
                queue.release(self)
            queue.changed.wait_for(lambda: self._cancelled or queue.acquire(self))
            if self._cancelled:
                return 0
            steps = int(min(wanted, self._allowance))
            self._allowance -= steps
            return steps

    def _wait_for_turn(self) -> bool:
        """For the work, before it touches the device. False if it was cancelled."""
        with self._queue.lock:
            self._queue.changed.wait_for(lambda: self._cancelled or self._queue.acquire(self))
            return not self._cancelled

    def _publish(self, tokens: list[Token]) -> None:
        with self._queue.lock:
            self._tokens += tokens
            self._queue.changed.notify_all()
        for listener in list(self._listeners):
            listener()

    def _run(self) -> Request[R]:
        """Does the work on this thread."""
        return self._join_and(self._complete)

    def _start(self) -> Request[R]:
        """Does the work on a thread of its own."""
        return self._join_and(lambda: start_thread(self._complete, self.cancel))

    def _join_and(self, action: Callable[[], object]) -> Request[R]:
        try:
            self._queue.join(self)
            action()
        except BaseException:  # such as Ctrl-C: left in the queue, it would stall all later ones
            self.cancel()
            self._queue.leave(self)
            raise
        return self

    def _complete(self) -> None:
        try:
            with no_grad():
                self._outcome = [self._work(self)]
        except BaseException as error:  # result() raises it
            self._outcome = error
        with self._queue.lock:
            self._done = True
            self._queue.leave(self)
        self._publish([])
