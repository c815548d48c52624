"""Other people's tokenisers: tokenizer.json and its chat template."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..errors import FormatError, UnknownCharacterWarning, warn
from ..extras import require
from .base import Decoder, Message, Tokenizer
from .cuts import try_cut
from .template import ChatTemplate

# The library needs some hundred bytes a character, and encodes only separate texts in parallel.
_CHUNK_CHARACTERS = 1 << 16
_CHUNKS_AT_ONCE = 64
_NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "pad_token")

# Numbers that no text contains. The first breaks up the names of special tokens in users' text: the
# library looks for those names before it normalises, and a normaliser then takes the number out.
_BREAK, _MARKER = (f"{int.from_bytes(os.urandom(16), 'big'):039}" for _ in range(2))
_PLAIN_TEMPLATE = (  # for a tokeniser that has none
    "{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}"
    "{{ eos_token if m.role == 'assistant' else '\n\n' }}{% endfor %}"
    "{{ 'Assistant:\n' if add_generation_prompt else '' }}"
)


class HubTokenizer(Tokenizer):
    """A tokeniser in Hugging Face's format, run by the `tokenizers` library.

    Args:
        definition: The text of tokenizer.json.
        settings: tokenizer_config.json, for `bos_token`, `eos_token` and `chat_template`.
        stop_ids: Tokens that end a reply, besides `eos_token`.
    """

    def __init__(
        self,
        definition: str,
        settings: Mapping[str, Any] | None = None,
        stop_ids: Iterable[int] = (),
    ) -> None:
        self.definition, self.settings = definition, dict(settings or {})
        named = _named_tokens(self.settings)
        self._backend = _load_backend(definition, named.values())
        added = _added_tokens(self._backend)
        self._names: dict[int, str] = {i: t.content for i, t in added.items() if t.special}
        names = "|".join(map(re.escape, self._names.values())) or "(?!)"
        self._name_start = re.compile(f"(?={names}).", re.DOTALL)
        self._known: dict[str, bool] = {}

        ids = {key: self._backend.token_to_id(name) for key, name in named.items()}
        self.vocab_size = max(self._backend.get_vocab().values(), default=-1) + 1
        self.bos_id, self.eos_id = ids.get("bos_token"), ids.get("eos_token")
        self.stop_ids = frozenset(i for i in (self.eos_id, *stop_ids) if i is not None)
        self.special_ids = frozenset(self._names)
        source = _template_source(self.settings.get("chat_template"))
        self._template = ChatTemplate(source, named, _MARKER) if source else None
        self.can_chat = self._template is not None

    def for_chat(self) -> Tokenizer:
        if self.can_chat or self.eos_id is None:
            return super().for_chat()
        settings = self.settings | {"chat_template": _PLAIN_TEMPLATE}
        return HubTokenizer(self.definition, settings, self.stop_ids).padded(self.vocab_size)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has another _BREAK, so it must load the definition afresh."""
        arguments = self.definition, self.settings, self.stop_ids
        return type(self), arguments, {"vocab_size": self.vocab_size}

    def encode_array(self, text: str) -> NDArray[np.int32]:
        chunks = self._chunks(self._as_text(text))
        parts = [np.empty(0, np.int32)]
        while batch := list(itertools.islice(chunks, _CHUNKS_AT_ONCE)):
            if len(batch) == 1:  # spares short texts the library's thread pool
                parts.append(np.array(self._ids(batch[0]), np.int32))
            else:
                encode = getattr(self._backend, "encode_batch_fast", self._backend.encode_batch)
                encodings = encode(batch, add_special_tokens=False)
                parts += [np.array(encoding.ids, np.int32) for encoding in encodings]
        return np.concatenate(parts)

    def decoder(self) -> Decoder:
        return _ContextDecoder(self)

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self._backend.encode(text, add_special_tokens=False).ids
        return ids

    def _decode(self, ids: Sequence[int]) -> str:
        text: str = self._backend.decode(ids, skip_special_tokens=False)
        return text

    def _as_text(self, text: str) -> str:
        """A user's text made ready for the library, which must see no special token in it."""
        if unknown := [c for c in _core.text_alphabet(text) if not self._knows(c)]:
            warn(UnknownCharacterWarning(unknown))
            text = re.sub("[\ud800-\udfff]", "\ufffd", text)
        return self._break_names(text)

    def _break_names(self, text: str) -> str:
        return self._name_start.sub(rf"\g<0>{_BREAK}", text)

    def _knows(self, character: str) -> bool:
        """The library drops what it has no token for, or makes it <unk>, without a word."""
        if character not in self._known:
            category = unicodedata.category(character)
            again = "" if category == "Cs" else self._backend.decode(self._ids(character))
            whole = again != "" and ("\ufffd" not in again or again == character)
            self._known[character] = whole or character == " "  # a lone space may be stripped
        return self._known[character]

    def _chunks(self, text: str) -> Iterator[str]:
        """Cuts a text at spaces, where a trial shows that the cut changes no token."""
        start = position = 0
        lone_space = re.compile(r"(?<=\S)\s(?=\S)")
        while match := lone_space.search(text, position + _CHUNK_CHARACTERS):
            position = match.start()
            if (after := try_cut(self._ids, text, position)) is not None:
                yield text[start:position]
                start = after
        yield text[start:]

    def _encode_start(self, text: str) -> list[int]:
        ids: list[int] = self._backend.encode(self._as_text(text)).ids
        return ids or [next(i for i in (self.bos_id, self.eos_id, 0) if i is not None)]

    def _encode_conversation(
        self, messages: Sequence[Message], completion: bool
    ) -> tuple[list[int], list[bool]]:
        parts = []
        runs = _runs(messages, completion)
        for run in runs:
            if run and run[0]["role"] == "text":
                parts += [self._encode_document(message["content"]) for message in run]
            else:
                parts.append(self._encode_chat(run, completion and run is runs[-1]))
        return [i for ids, _ in parts for i in ids], [m for _, mask in parts for m in mask]

    def _encode_unfinished(self, messages: Sequence[Message]) -> list[int]:
        chat = _runs(messages, False)[-1]
        text, replies = self._render(chat, False)
        if not replies:
            raise FormatError("the chat template leaves out the message that is to be continued")
        content, end = chat[-1]["content"], replies[-1][1]
        spaces = content[len(content.rstrip()) :]
        end += len(spaces) if text.startswith(spaces, end) else 0
        before = self._encode_conversation(messages[: -len(chat)], False)[0]
        return before + self._ids(text[:end])

    def _encode_document(self, text: str) -> tuple[list[int], list[bool]]:
        start = self._backend.encode("").ids[:1]
        start = start if start == [self.bos_id] else []
        content = self.encode(text) + ([] if self.eos_id is None else [self.eos_id])
        return start + content, [False] * len(start) + [True] * len(content)

    def _render(
        self, messages: Sequence[Message], completion: bool
    ) -> tuple[str, list[tuple[int, int]]]:
        if self._template is None:
            raise ValueError("this tokeniser has no chat template, so it cannot encode messages")
        safe = [{"role": m["role"], "content": self._as_text(m["content"])} for m in messages]
        return self._template.render(safe or [{"role": "user", "content": ""}], completion)

    def _encode_chat(
        self, messages: Sequence[Message], completion: bool
    ) -> tuple[list[int], list[bool]]:
        """The mask covers each reply, and the special token that closes it."""
        text, replies = self._render(messages, completion)
        ids = self._ids(text)
        if not ids:
            raise FormatError("the chat template gives no text for this conversation")
        mask = [False] * len(ids)
        for start, end in replies:
            first, (past, straddles) = self._find(text, start, ids)[0], self._find(text, end, ids)
            past += straddles
            while past < len(ids) and not self._decode([ids[past]]).strip():
                past += 1
            past += past < len(ids) and ids[past] in self.special_ids
            mask[first:past] = [True] * len(mask[first:past])
        return ids, mask

    def _find(self, text: str, position: int, ids: Sequence[int]) -> tuple[int, bool]:
        """How many of the text's ids end by a position, and whether the next begins before it."""
        before = self._ids(text[:position])
        differences = (i for i, (a, b) in enumerate(zip(before, ids, strict=False)) if a != b)
        count = next(differences, min(len(before), len(ids)))
        return count, count < len(before)

    def _decode_conversation(self, ids: Sequence[int]) -> list[dict[str, str]]:
        decoder, text = self.decoder(), ""
        for special, run in itertools.groupby(ids, self.special_ids.__contains__):
            piece = "".join(map(decoder.push, run)) + decoder.flush()
            text += piece if special else self._break_names(piece)
        borders = [re.escape(self._names[i]) for i in (self.bos_id, self.eos_id) if i is not None]
        messages = []
        for role, content in self._template.parse(text) if self._template else [("text", text)]:
            parts = [content]
            if role == "text":
                parts = list(filter(None, re.split("|".join(borders) or "(?!)", content)))
            messages += [{"role": role, "content": part.replace(_BREAK, "")} for part in parts]
        return messages


class _ContextDecoder:
    """Decodes new tokens after the last ones shown, on which their leading space may depend."""

    def __init__(self, tokenizer: HubTokenizer) -> None:
        self._tokenizer = tokenizer
        self._shown: list[int] = []
        self._held: list[int] = []

    def push(self, token: SupportsIndex, /) -> str:
        index = self._tokenizer._checked_id(token)
        name = self._tokenizer._backend.id_to_token(index)
        if name is None:
            return ""
        self._held.append(index)
        # One bad byte spoils a whole run of <0xNN> tokens, so the run must end first.
        if re.fullmatch("<0x..>", name) or self._pending().endswith("\ufffd"):
            return ""
        return self.flush()

    def flush(self) -> str:
        text = self._pending()
        if self._held:
            self._shown, self._held = self._held, []
        return text

    def _pending(self) -> str:
        decode = self._tokenizer._decode
        return decode(self._shown + self._held)[len(decode(self._shown)) :]


def _runs(messages: Sequence[Message], completion: bool) -> list[list[Message]]:
    """Documents and chats in turn. A reply needs a chat to follow, if only an empty one."""
    runs = [list(run) for _, run in itertools.groupby(messages, lambda m: m["role"] == "text")]
    if completion and (not messages or messages[-1]["role"] == "text"):
        runs.append([])
    return runs


def _load_backend(definition: str, special_names: Iterable[str]) -> Any:
    """From tokenizers 1, or from 0.23, which is what `transformers` can be installed beside."""
    library = require("tokenizers", "hub")
    try:
        backend = library.Tokenizer.from_str(definition)
    except BaseException as error:  # it raises plain Exception, and its panics are not even that
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise
        raise FormatError(f"tokenizer.json is not a tokeniser: {error}") from error
    is_spec = hasattr(backend, "compile")
    if is_spec:
        backend.truncation = backend.padding = None
    else:
        backend.no_truncation()
        backend.no_padding()

    known = backend.compile() if is_spec else backend
    added = {token.content: token for token in _added_tokens(known).values()}
    names = {name for name, token in added.items() if token.special}
    names.update(name for name in special_names if known.token_to_id(name) is not None)
    for name in names:
        old = added.get(name, library.AddedToken(name))
        new = library.AddedToken(name, lstrip=old.lstrip, rstrip=old.rstrip, normalized=False)
        if not old.special or old.normalized:
            backend.add_special_tokens([new])
    steps = [library.normalizers.Replace(_BREAK, ""), backend.normalizer]
    backend.normalizer = library.normalizers.Sequence([s for s in steps if s is not None])
    return backend.compile() if is_spec else backend


def _added_tokens(backend: Any) -> Any:
    is_compiled = hasattr(backend, "added_tokens")
    return backend.added_tokens if is_compiled else backend.get_added_tokens_decoder()


def _named_tokens(settings: Mapping[str, Any]) -> dict[str, str]:
    named = {}
    for key in _NAMED_TOKENS:
        match settings.get(key):
            case str(name) | {"content": str(name)}:
                named[key] = name
    return named


def _template_source(setting: object) -> str | None:
    """The setting is a template, or a list of named ones."""
    for entry in setting if isinstance(setting, list) else [setting]:
        match entry:
            case str(source) | {"name": "default", "template": str(source)}:
                return source
    return None
