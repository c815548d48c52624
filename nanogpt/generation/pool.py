"""Keeps sessions for use again, since recording their programs takes time."""

import itertools
import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..model import GPT
from ..model.parameters import Attached
from ..tensor import same_tensors
from .session import Session, window_for

IDLE_SESSIONS = 3


@dataclass
class Lease:
    """A session, and what its one stream holds from the last chat turn that used it."""

    session: Session
    owner: object = None
    tokens: list[int] = field(default_factory=list)
    stamps: list[int | None] = field(default_factory=list)

    def cached(self, owner: object, prompt: list[int]) -> int:
        """How much of the prompt need not be fed again."""
        if owner is None or owner is not self.owner or None in self.stamps:
            return 0
        if self.stamps != self._stamps() or len(self.tokens) > self.session.window:
            return 0
        agree = map(operator.eq, self.tokens[:-1], prompt[:-1], strict=False)
        return sum(itertools.takewhile(bool, agree))

    def keep(self, owner: object, tokens: list[int]) -> None:
        self.owner, self.tokens = owner, tokens

    def begin(self) -> None:
        self.owner, self.stamps = None, self._stamps()

    def _stamps(self) -> list[int | None]:
        return [t._stamp for t in self.session.tensors.values()]


class SessionPool:
    def __init__(self, model: GPT) -> None:
        self._model = model
        self._idle: list[Lease] = []
        self._lock = threading.Lock()

    @contextmanager
    def lease(self, adapter: str | Attached | None, streams: int, tokens: int) -> Iterator[Lease]:
        """A session for so many tokens. After an error it is dropped, as its cache may hold NaN."""
        tensors = self._model._generation_tensors(adapter)
        window = window_for(self._model, streams, tokens)
        with self._lock:
            fitting = [
                i
                for i, idle in enumerate(self._idle)
                if (idle.session.streams, idle.session.window) == (streams, window)
                and same_tensors(idle.session.tensors.values(), tensors.values())
            ]
            lease = self._idle.pop(fitting[-1]) if fitting else None
            del self._idle[: 1 - IDLE_SESSIONS]
        lease = lease or Lease(Session(self._model, tensors, streams, window))
        yield lease
        with self._lock:
            self._idle.append(lease)
