"""A training run in the background."""

import threading

from ..background import Condition, start_thread
from ..history import History
from .run import Run


class Job:
    """From `Trainer.start`. While it is paused, the model is yours to sample from or to save."""

    def __init__(self, run: Run) -> None:
        self._run, self._changed = run, Condition()
        self._state = "running"
        self._error: BaseException | None = None
        self._thread = start_thread(self._work, self.cancel)

    @property
    def state(self) -> str:
        """running, pausing, paused, cancelling, cancelled, completed or error."""
        return self._state

    @property
    def progress(self) -> float:
        """From 0 to 1."""
        return self._run.progress

    @property
    def remaining(self) -> float | None:
        """Seconds of training left, or None before the first step."""
        return self._run.remaining

    @property
    def history(self) -> History:
        return self._run.history

    def pause(self) -> None:
        """Returns once the step under way is done. From a callback, it pauses before the next."""
        with self._changed:
            self._move(("running",), "pausing")
            if threading.current_thread() is not self._thread:
                self._changed.wait_for(lambda: self._state != "pausing")

    def resume(self) -> None:
        self._move(("pausing", "paused"), "running")

    def cancel(self) -> None:
        """Ends the run after the step under way, and writes its checkpoint if it has one."""
        self._move(("running", "pausing", "paused"), "cancelling")

    def wait(self, timeout: float | None = None) -> History:
        """Waits until it has ended or paused. Returns the history, or raises the run's error."""
        with self._changed:
            busy = "running", "pausing", "cancelling"
            if not self._changed.wait_for(lambda: self._state not in busy, timeout):
                raise TimeoutError(f"the job is still {self._state} after {timeout} s")
        if self._error:
            raise self._error
        return self.history

    def __repr__(self) -> str:
        return f"Job({self.state}, {self.progress:.0%})"

    def _move(self, sources: tuple[str, ...], state: str) -> None:
        with self._changed:
            if self._state in sources:
                self._state = state
                self._changed.notify_all()

    def _may_continue(self) -> bool:
        with self._changed:
            while self._state in ("pausing", "paused"):
                self._move(("pausing",), "paused")
                self._changed.wait()
            return self._state == "running"

    def _work(self) -> None:
        try:
            self._run.go(self._may_continue)
            end = "cancelled" if self.history.interrupted else "completed"
        except BaseException as error:  # wait() raises it
            self._error, end = error, "error"
        with self._changed:
            self._move((self._state,), end)
