"""Text files, and the decoding that all formats made of text share."""

import contextlib
import io
import unicodedata
from collections.abc import Iterator
from typing import IO

from ..errors import FormatError
from . import pieces
from .pieces import Columns, Unfinished


class BadLine(FormatError):
    """A fault in a file whose name is added further up."""

    def __init__(self, number: int, cause: object, unit: str = "line") -> None:
        super().__init__(f"{unit} {number}: {cause}")


@contextlib.contextmanager
def decoded(file: IO[bytes]) -> Iterator[IO[str]]:
    """The file's text from its start, without a BOM and with every line end as a line feed."""
    file.seek(0)
    text = io.TextIOWrapper(file, encoding="utf-8-sig")
    try:
        yield text
    except UnicodeDecodeError as error:
        raise _not_text(file, file.tell() - len(error.object) + error.start) from None
    finally:
        if not file.closed:
            text.detach()


def _not_text(file: IO[bytes], position: int) -> BadLine:
    file.seek(0)
    line = 1
    while position > 0 and (block := file.read(min(position, 1 << 20))):
        line, position = line + block.count(b"\n"), position - len(block)
    return BadLine(line, "it is not UTF-8 text; save it as UTF-8")


def without_nul(text: str) -> str:
    """UTF-16 and some binary files are valid UTF-8, but for this."""
    if "\0" in text:
        raise FormatError("it has NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def tidy(text: str) -> str:
    """One spelling for line ends and for accents, whichever system saved them."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def read_text(file: IO[bytes], columns: Columns) -> Iterator[str]:
    with decoded(file) as stream:
        text, blank, begun = stream.read(pieces.GROUP_CHARACTERS), True, False
        while more := stream.read(pieces.GROUP_CHARACTERS):
            text, blank = tidy(without_nul(text)), blank and text.isspace()
            yield Unfinished(text[:-1])
            text, begun = text[-1] + more, True  # its accent may come next
        if not blank or text.strip():
            yield tidy(without_nul(text))
        elif begun:
            raise FormatError("it is empty")
