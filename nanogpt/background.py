"""Threads that work on a device. Devices shut down at exit, so these must have ended by then."""

import atexit
import threading
from collections.abc import Callable

_running: dict[threading.Thread, Callable[[], object]] = {}


class Condition(threading.Condition):
    """On Windows Ctrl-C cannot end a wait, so this one ends now and then. Wait in a loop."""

    def wait(self, timeout: float | None = None) -> bool:
        return super().wait(0.2 if timeout is None else min(timeout, 0.2))


def start_thread(work: Callable[[], object], cancel: Callable[[], object]) -> threading.Thread:
    def main() -> None:
        try:
            work()
        finally:
            del _running[thread]

    thread = threading.Thread(target=main, name="nanogpt", daemon=True)
    _running[thread] = cancel
    thread.start()
    return thread


@atexit.register
def _end_all() -> None:
    alive = {thread: cancel for thread, cancel in _running.copy().items() if thread.is_alive()}
    for cancel in alive.values():
        cancel()
    for thread in alive:
        thread.join()
