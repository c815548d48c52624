"""PDF and Word files: a document for each."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator
from typing import IO, Any

from ..errors import FormatError, warn
from ..extras import require
from .pieces import Columns
from .text import tidy

_LIGATURES = re.compile("[\ufb00-\ufb06]")
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_NOT_SHOWN = {  # tracked deletions, and the second copy of a text box that is for old programs
    f"{_WORD}del",
    f"{_WORD}moveFrom",
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
}


@contextlib.contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except FormatError, MemoryError:
        raise
    except Exception as error:  # these libraries fail on damaged files in any number of ways
        raise FormatError(f"it cannot be read as {kind}: {error}") from error


def read_pdf(file: IO[bytes], columns: Columns) -> Iterator[str]:
    pypdf = require("pypdf", "documents")
    with _reading("PDF"):
        reader = pypdf.PdfReader(file)
        if reader.is_encrypted and not reader.decrypt(""):
            raise FormatError("it needs a password; save a copy without one")
        pages = [page.extract_text().strip() for page in reader.pages]
        scans = [n for n, text in enumerate(pages) if not text and len(reader.pages[n].images)]
    if not any(pages):
        raise FormatError("it has no text; if it is a scan, put it through text recognition (OCR)")
    if scans:
        warn(
            UserWarning(
                f"{file.name}: {len(scans)} of {len(pages)} pages are pictures with no text, "
                f"and are left out; the first is page {scans[0] + 1}"
            )
        )
    text = "\n".join(filter(None, pages))
    yield tidy(_LIGATURES.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text))


def read_docx(file: IO[bytes], columns: Columns) -> Iterator[str]:
    docx = require("docx", "documents")
    with _reading("a Word document"):
        text = "\n".join(_lines(docx.Document(file).element.body)).strip("\n")
    if text.strip():
        yield tidy(text)


def _outermost(element: Any, *names: str) -> Iterator[Any]:
    """Looks through the wrappers (links, insertions, content controls) that python-docx skips."""
    for child in element:
        if child.tag in [_WORD + name for name in names]:
            yield child
        elif child.tag not in _NOT_SHOWN:
            yield from _outermost(child, *names)


def _lines(element: Any) -> Iterator[str]:
    """A line for each paragraph, and for each row of a table, with tabs between its cells."""
    for block in _outermost(element, "p", "tr"):
        if block.tag == f"{_WORD}p":
            yield "".join(run.text for run in _outermost(block, "r"))
            yield from _lines(block)  # its text boxes
        else:
            yield "\t".join(" ".join(filter(None, _lines(c))) for c in _outermost(block, "tc"))
