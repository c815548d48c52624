"""CSV, TSV and Parquet: a document for each row."""

import collections
import contextlib
import csv
import itertools
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from ..errors import FormatError
from ..extras import require
from .pieces import Columns, Document
from .records import BadRecord, Layout, choose_fields, is_blank, no_field
from .text import BadLine, decoded, without_nul

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for a table of one column, whose commas need not be quoted
_HEADER_LINES = 30  # the header is among the first so many
_LONGEST_CELL = 2**31 - 1
_PARQUET_ROWS = 256


class _Header(NamedTuple):
    place: int  # among the lines, from 0
    separator: str
    names: list[str]

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


def read_csv(file: IO[bytes], columns: Columns) -> Iterator[Document]:
    csv.field_size_limit(_LONGEST_CELL)
    with decoded(file) as stream:
        top = [without_nul(line) for line in itertools.islice(stream, _HEADER_LINES)]
    if not "".join(top).strip():
        return
    header = _find_header(top, columns)
    # Programs often write tab-separated text with no quoting, so that a quote is just a character.
    quoted = header.separator != "\t" or _quotes_pair_up(file, header)
    with decoded(file) as stream:
        rows = _rows(_body(stream, header), header.separator, quoted)
        line = header.place + 1
        try:
            layout = Layout(header.names, columns)
            read = layout.reader(layout.places)
            width = max(i for i, name in enumerate(header.names, 1) if name)
            line += 1
            for row in rows:
                cells = [cell.strip() for cell in row]
                if any(cells) and cells != header.names:  # joined files repeat the header
                    if len(cells) < width or any(cells[width:]):
                        raise BadRecord(_misfit(len(cells), width, header.separator))
                    if not is_blank(document := read(cells)):
                        yield document
                line = header.place + rows.line_num + 2
        except csv.Error as error:
            raise BadLine(line, f"its quotes do not pair up ({error})") from None
        except BadRecord as error:
            raise BadLine(line, error) from None


def _misfit(cells: int, width: int, separator: str) -> str:
    return (
        f"the header has {width} columns and this row {cells}; "
        f"text with {separator!r} or a line break in it must be in quotes"
    )


def _body(stream: IO[str], header: _Header) -> Iterator[str]:
    return map(without_nul, itertools.islice(stream, header.place + 1, None))


def _rows(lines: Iterable[str], separator: str, quoted: bool = True) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=separator, skipinitialspace=True, strict=True, quoting=quoting
    )


def _quotes_pair_up(file: IO[bytes], header: _Header) -> bool:
    with decoded(file) as stream, contextlib.suppress(csv.Error):
        collections.deque(_rows(_body(stream, header), header.separator), 0)
        return True
    return False


def _candidates(lines: list[str], separator: str) -> list[_Header]:
    """Each line as the header that it would be."""
    rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)
    return [_Header(i, separator, [cell.strip() for cell in row]) for i, row in enumerate(rows)]


def _find_header(lines: list[str], columns: Columns) -> _Header:
    """The first row that names the text's column, with the separator that splits it best."""
    tables = [_candidates(lines, separator) for separator in _SEPARATORS]
    found = [row for rows in tables for row in rows if _is_header(row, rows, columns)]
    if not found:
        pairs = (pair for rows in tables for pair in itertools.pairwise(rows))
        alike = [row for row, below in pairs if 1 < row.width == below.width]
        row = min(alike or [row for row in tables[0] if row.width] or tables[0])
        raise BadLine(row.place + 1, f"{no_field(row.names, columns)}, or add a header row")
    header = min(found, key=lambda row: (row.width == 1, row.place, -len(row.names)))
    return header if len(header.names) > 1 else header._replace(separator=_NO_SEPARATOR)


def _is_header(row: _Header, rows: list[_Header], columns: Columns) -> bool:
    """Only a title or notes may come before it: narrower rows, or ones set apart by an empty row.
    Otherwise it is data that happens to hold such a name."""
    above = [other.width for other in rows[: row.place]]
    is_first = not above or not above[-1] or max(above) < row.width
    return is_first and bool(choose_fields(row.names, columns))


def read_parquet(file: IO[bytes], columns: Columns) -> Iterator[Document]:
    arrow, parquet = require("pyarrow", "documents"), require("pyarrow.parquet", "documents")
    number = 0
    try:
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        names = table.schema_arrow.names
        layout = Layout(names, columns, lone=True)
        chosen = [names[place] for place in layout.places]
        read = layout.reader(range(len(chosen)))
        for batch in table.iter_batches(_PARQUET_ROWS, columns=chosen, use_threads=False):
            for row in zip(*(batch[name].to_pylist() for name in chosen), strict=True):
                number += 1
                if not is_blank(document := read(row)):
                    yield document
    except BadRecord as error:
        raise (BadLine(number, error, "row") if number else FormatError(error)) from None
    except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise FormatError(f"it cannot be read as Parquet: {error}") from error
