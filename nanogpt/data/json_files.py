"""JSON and JSON Lines, a value at a time."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from .pieces import Columns, Document
from .records import BadRecord, Records, is_blank, is_message
from .text import BadLine, decoded, without_nul

BLOCK_CHARACTERS = 1 << 20
_LONGEST_LITERAL = 32  # an error this near the end of a block may be only the cut
_SPACE = re.compile(r"\s*")
_decode = json.JSONDecoder().raw_decode


def read_json_lines(file: IO[bytes], columns: Columns) -> Iterator[Document]:
    read = Records(columns).read
    with decoded(file) as stream:
        for number, line in enumerate(stream, 1):
            if not (line := line.strip()):
                continue
            try:
                value, end = _decode(line)
                if end < len(line):
                    raise json.JSONDecodeError("Extra data", line, end)
                document = read(value)
            except (ValueError, RecursionError) as error:
                without_nul(line)
                raise BadLine(number, _cause(error)) from None
            if not is_blank(document):
                yield document


def read_json(file: IO[bytes], columns: Columns) -> Iterator[Document]:
    """The items of an array, which may be the messages of one conversation, or other values."""
    read = Records(columns).read
    with decoded(file) as stream:
        scanner = _Scanner(stream)
        try:
            for value in scanner.records(conversations=not columns):
                if not is_blank(document := read(value)):
                    yield document
        except json.JSONDecodeError as error:
            raise BadLine(scanner.line(error.pos), _cause(error)) from None
        except (BadRecord, RecursionError) as error:
            raise BadLine(scanner.line(scanner.start), _cause(error)) from None


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
        return f"it is not valid JSON: {error.msg.removesuffix(' at')} near {near!r}"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


class _Scanner:
    """Walks the outermost level of JSON text, holding little more than one value.

    Attributes:
        start: Where the latest value began, for `line`.
    """

    def __init__(self, stream: IO[str]) -> None:
        self._stream, self._text = stream, ""
        self.start = self._at = self._lines_before = 0

    def line(self, position: int) -> int:
        return self._lines_before + self._text.count("\n", 0, position) + 1

    def records(self, conversations: bool) -> Iterator[Any]:
        while mark := self._peek():
            if mark != "[":
                yield self._value()
                continue
            items = self._items()
            first = list(itertools.islice(items, 1))
            if conversations and first and is_message(first[0]):
                yield [*first, *items]
            else:
                yield from itertools.chain(first, items)

    def _items(self) -> Iterator[Any]:
        self._at += 1
        while self._peek() != "]":
            yield self._value()
            if (mark := self._peek()) not in (",", "]"):
                raise json.JSONDecodeError("Expecting ',' or ']'", self._text, self._at)
            self._at += mark == ","
        self._at += 1

    def _value(self) -> Any:
        while True:
            self.start = self._at
            try:
                value, self._at = _decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                at_end = error.pos > len(self._text) - _LONGEST_LITERAL
                if not (at_end or error.msg.startswith("Unterminated")) or not self._read_more():
                    raise

    def _peek(self) -> str:
        """The next character that is not white space; none at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _read_more(self) -> bool:
        more = without_nul(self._stream.read(max(BLOCK_CHARACTERS, len(self._text) - self._at)))
        if more:
            self._lines_before = self.line(self._at) - 1
            self._text, self._at, self.start = self._text[self._at :] + more, 0, 0
        return bool(more)
