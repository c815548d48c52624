"""Documents that come from Python, perhaps from an iterator that gives them only once."""

import hashlib
import itertools
import json
import threading
import weakref
from collections.abc import Iterable, Iterator

from . import cache
from .pieces import Document, grouped, texts_of


class Given:
    """Keeps documents to be read again: the first in memory, and the rest in a nameless file.

    Attributes:
        size: Characters.
    """

    def __init__(self, documents: Iterable[Document]) -> None:
        self._held: list[Document] = []
        self._spilt: list[tuple[int, int]] = []  # where each group starts in the file, and its size
        self._digest = hashlib.sha256()
        self._lock = threading.Lock()
        self.size = 0
        for group in grouped(documents):
            self.size += sum(map(len, texts_of(group)))
            if self.size <= cache.LARGE:
                self._held += group
            else:
                self._spill(group)

    def _spill(self, group: list[Document]) -> None:
        if not self._spilt:
            self._file = cache.scratch_file()
            weakref.finalize(self, self._file.close)
        data = json.dumps(group).encode()
        self._digest.update(data)
        self._spilt.append((self._file.tell(), len(data)))
        self._file.write(data)

    def identity(self) -> object:
        return hashlib.sha256(json.dumps(self._held).encode()).hexdigest(), self._digest.hexdigest()

    def __iter__(self) -> Iterator[Document]:
        groups = itertools.starmap(self._load, self._spilt)
        return itertools.chain(self._held, itertools.chain.from_iterable(groups))

    def _load(self, start: int, size: int) -> list[Document]:
        with self._lock:
            self._file.seek(start)
            group: list[Document] = json.loads(self._file.read(size))
        return group
