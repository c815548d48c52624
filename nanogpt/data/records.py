"""From a row of a table or a JSON value to a text or a conversation."""

import json
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..tokenizers import Message
from .pieces import Columns, Document
from .text import tidy

CHOOSE = "name the one with the text with column= or --column"
_CONVERSATIONS = "messages", "conversations", "conversation"
_PAIRS = [
    ("prompt", "completion"),
    ("prompt", "response"),
    ("instruction", "output"),
    ("instruction", "response"),
    ("question", "answer"),
    ("input", "output"),
]
_CONTEXTS = "input", "context"  # these follow the question in the user's message
_SYSTEMS = "system", "system_prompt"
_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "bot", "model"], "assistant"),
    **dict.fromkeys(["system", "developer"], "system"),
    "text": "text",
}
_MOST_LAYOUTS = 1000


class BadRecord(ValueError):
    """A record that is not training data. Its reader adds where it is."""


def plain(name: object) -> str:
    return tidy(str(name)).strip().casefold()


def listed(names: Sequence[object]) -> str:
    return ", ".join(map(reprlib.repr, names[:12])) + (", ..." if len(names) > 12 else "")


def choose_fields(names: Sequence[object], columns: Columns) -> list[str]:
    """The plain names of the fields to read, the main one first; none if they are not there."""
    found = set(map(plain, names))
    systems = [name for name in _SYSTEMS if name in found]
    for name in map(plain, columns or (*_CONVERSATIONS, "text")):
        if name in found:
            return [name, *systems] if name in _CONVERSATIONS else [name]
    if columns:
        return []
    for question, answer in _PAIRS:
        if {question, answer} <= found:
            more = [name for name in (*_CONTEXTS, "history") if name in found - {question}]
            return [question, answer, *more, *systems]
    return []


class Layout:
    """Which fields of the records with some names hold the document.

    Attributes:
        places: The index of each field that is read.
    """

    def __init__(self, names: Sequence[object], columns: Columns, lone: bool = False) -> None:
        """With `lone`, an only field is the text whatever its name."""
        plain_names = list(map(plain, names))
        self._fields = choose_fields(names, columns)
        if not self._fields and lone and not columns and len(names) == 1:
            self._fields = plain_names
        if not self._fields:
            raise BadRecord(no_field(names, columns))
        for field in self._fields:
            if plain_names.count(field) > 1:
                raise BadRecord(f"more than one column is named {field!r}; rename the others")
        self.places = list(map(plain_names.index, self._fields))

    def reader(self, keys: Sequence[Any]) -> Callable[[Any], Document]:
        """A function of a record that has the chosen fields under these keys."""
        field, key = self._fields[0], keys[0]
        if field in _CONVERSATIONS or len(keys) > 1:
            fields = list(zip(self._fields, keys, strict=True))
            return lambda record: _talk({name: record[at] for name, at in fields})

        def read(record: Any) -> Document:
            value = record[key]
            if isinstance(value, list):
                return conversation(value)
            return tidy(value if type(value) is str else _text(value, field))

        return read


def no_field(names: Sequence[object], columns: Columns) -> str:
    wanted = " or ".join(map(repr, columns or ("text", "messages")))
    advice = f"{CHOOSE}, which takes several" if columns else CHOOSE
    return f"there is no column {wanted} among {listed(names) or 'none'}; {advice}"


class Records:
    """Reads values of any shape. Blank ones give an empty document."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._readers: dict[tuple[Any, ...], Callable[[Any], Document]] = {}

    def read(self, value: object) -> Document:
        if type(value) is dict or isinstance(value, Mapping):
            names = tuple(value)
            return (self._readers.get(names) or self._new_reader(value))(value)
        if isinstance(value, list | tuple):
            return conversation(value)
        if isinstance(value, str | None):
            return tidy(value or "")
        raise BadRecord(f"{reprlib.repr(value)} is not a text, a record or a list of messages")

    def _new_reader(self, record: Mapping[Any, Any]) -> Callable[[Any], Document]:
        if not self._columns and is_message(record):
            raise BadRecord("this is a lone message, and a conversation is a list of them")
        names = tuple(record)
        layout = Layout(names, self._columns, lone=not self._readers)
        reader = layout.reader([names[place] for place in layout.places])
        if len(self._readers) < _MOST_LAYOUTS:
            self._readers[names] = reader
        return reader


def is_blank(document: Document) -> bool:
    return not document or (isinstance(document, str) and document.isspace())


def is_message(value: object) -> bool:
    names = set(map(plain, value)) if isinstance(value, Mapping) else set()
    return names >= {"role", "content"} or names >= {"from", "value"}


def conversation(messages: Sequence[object]) -> list[Message]:
    return [_message(message) for message in messages]


def _message(message: object) -> Message:
    if type(message) is dict and len(message) == 2:  # the usual spelling, quickly
        role, content = message.get("role"), message.get("content")
        if type(content) is str and role in ("user", "assistant", "system"):
            return {"role": role, "content": tidy(content)}
    if not isinstance(message, Mapping) or not is_message(message):
        raise BadRecord(f"a message needs 'role' and 'content', unlike {reprlib.repr(message)}")
    fields = {plain(name): value for name, value in message.items()}
    role, content = (
        fields.get("role", fields.get("from")),
        fields.get("content", fields.get("value")),
    )
    if plain(role) not in _ROLES:
        raise BadRecord(f"the role {reprlib.repr(role)} is not user, assistant, system or text")
    for name in "tool_calls", "function_call":
        if fields.get(name):
            raise BadRecord(f"a message has {name!r}, and only text can be trained on")
    parts = content if isinstance(content, list) else [content]
    return {"role": _ROLES[plain(role)], "content": tidy("".join(map(_part, parts)))}


def _part(part: object) -> str:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    raise BadRecord(f"a message holds {reprlib.repr(part)}, and only text can be trained on")


def _text(value: object, field: str) -> str:
    if value is None or (isinstance(value, float) and value != value):  # pandas' empty cell
        return ""
    if not isinstance(value, str):
        raise BadRecord(f"{field!r} holds {reprlib.repr(value)}, which is not text")
    return value


def _talk(fields: dict[str, Any]) -> list[Message]:
    """A conversation from its messages, or from a question and its answer."""
    system = [_text(fields.pop(name), name) for name in _SYSTEMS if name in fields]
    name, first = next(iter(fields.items()))
    messages = _messages(first, name) if name in _CONVERSATIONS else _pair(fields)
    if not messages or messages[0]["role"] == "system":
        return messages
    return [{"role": "system", "content": tidy(text)} for text in system if text] + messages


def _messages(value: object, field: str) -> list[Message]:
    if value and isinstance(value, str):  # a cell of a table
        try:
            value = json.loads(value)
        except ValueError, RecursionError:
            raise BadRecord(f"{field!r} holds {reprlib.repr(value)}, which is not JSON") from None
    if value and not isinstance(value, list | tuple):
        raise BadRecord(f"{field!r} holds {reprlib.repr(value)}, which is not a list of messages")
    return conversation(value) if isinstance(value, list | tuple) else []


def _pair(fields: dict[str, Any]) -> list[Message]:
    if fields.pop("history", None) not in (None, [], "", "[]"):
        raise BadRecord("'history' is not read; put the whole conversation under 'messages'")
    first, second = list(fields.values())[:2]
    if isinstance(first, list) and isinstance(second, list):
        return conversation(first + second)
    question, answer, *context = (
        str(value) if type(value) is int else tidy(_text(value, name))
        for name, value in fields.items()
    )
    question = "\n\n".join(filter(None, [question, *context]))
    if not question and not answer:
        return []
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
