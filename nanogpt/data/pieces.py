"""What readers give: whole documents, and the pieces of those too long to hold at once."""

from collections.abc import Iterable, Iterator, Sequence

from ..tokenizers import Message

Document = str | Sequence[Message]
Columns = tuple[str, ...]  # that the user has named; a record is read by the first that it has
GROUP_CHARACTERS = 1 << 22  # worked on at once
_DOCUMENT_OVERHEAD = 16  # in characters, so that a group of tiny documents is bounded too


class Unfinished(str):
    """A piece of text that goes on in the next."""

    __slots__ = ()


def grouped(pieces: Iterable[Document]) -> Iterator[list[Document]]:
    """Lists of a bounded size. Only the last piece of a list can be unfinished."""
    group: list[Document] = []
    size = 0
    for piece in pieces:
        group.append(piece)
        size += _DOCUMENT_OVERHEAD + (
            len(piece)
            if isinstance(piece, str)
            else sum([len(message["content"]) + _DOCUMENT_OVERHEAD for message in piece])
        )
        if size >= GROUP_CHARACTERS or type(piece) is Unfinished:
            yield group
            group, size = [], 0
    if group:
        yield group


def texts_of(group: Iterable[Document]) -> list[str]:
    texts = []
    for piece in group:
        if isinstance(piece, str):
            texts.append(piece)
        else:
            texts += [message["content"] for message in piece]
    return texts


def whole(pieces: Iterable[Document]) -> Iterator[Document]:
    held: list[str] = []
    for piece in pieces:
        if isinstance(piece, Unfinished):
            held.append(piece)
        else:
            yield "".join([*held, str(piece)]) if held else piece
            held = []
