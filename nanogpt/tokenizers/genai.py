"""What the character and BPE tokenisers share: a vocabulary of strings, and conversations.

Both follow @genai-fi/nanogpt, so that the same text gives the same ids there.
"""

import codecs
import operator
import reprlib
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

from ..config import MAX_COUNT
from .base import Decoder, Message, Tokenizer

_ROLES = ("user", "assistant", "system")
_ROLE_TOKENS = tuple(f"<|{role}_{edge}|>" for role in _ROLES for edge in ("start", "end"))
SPECIALS = ("<eos>", "<bos>", "", "<pad>", *_ROLE_TOKENS)  # "" is the unknown token


class GenaiTokenizer(Tokenizer):
    """A tokeniser whose tokens are strings.

    Attributes:
        vocab: Each id's string.
        unknown_id: What a character outside the vocabulary becomes.
        labels: The browser library's `id` and `datasetID` for this tokeniser, if it gave any.
    """

    unknown_id: int

    def __init__(self, vocab: Iterable[str]) -> None:
        self.vocab = tuple(vocab)
        if not self.vocab:
            raise ValueError("the vocabulary is empty")
        for token in self.vocab:
            if not isinstance(token, str):
                raise TypeError(f"a token must be a str, not {reprlib.repr(token)}")
        self.vocab_size = len(self.vocab)
        self.labels: dict[str, str] = {}
        self._specials = {name: self.vocab.index(name) for name in SPECIALS if name in self.vocab}
        self.eos_id = self._specials.get("<eos>")
        self.bos_id = self._specials.get("<bos>", self.eos_id)
        self.special_ids = frozenset(self._specials.values())
        self.stop_ids = frozenset(
            self._specials[name] for name in {"<eos>", "<|assistant_end|>"} & self._specials.keys()
        )
        self.can_chat = self._specials.keys() >= {"<eos>", *_ROLE_TOKENS}

    def decoder(self) -> Decoder:
        return _HalvesDecoder(self)

    def _grow(self, vocab_size: int) -> None:
        self.vocab += ("",) * (vocab_size - self.vocab_size)
        self.labels = {}
        super()._grow(vocab_size)

    def _decode(self, ids: Sequence[int]) -> str:
        return code_units("".join([self.vocab[i] for i in ids])).decode("utf-16-le", "replace")

    def _special(self, name: str) -> int:
        if name not in self._specials:
            raise ValueError(f"this tokeniser has no {name} token, so it cannot encode messages")
        return self._specials[name]

    def _encode_start(self, text: str) -> list[int]:
        ids = self.encode(text)
        return (ids or [self.unknown_id]) if self.bos_id is None else [self.bos_id, *ids]

    def _encode_unfinished(self, messages: Sequence[Message]) -> list[int]:
        return self._encode_conversation(messages, True)[0][:-2]

    def _encode_conversation(
        self, messages: Sequence[Message], completion: bool
    ) -> tuple[list[int], list[bool]]:
        eos = self._special("<eos>")
        bos = self._specials.get("<bos>", eos)
        ids, mask = [bos], [False]

        def add(tokens: list[int], trained: bool) -> None:
            ids.extend(tokens)
            mask.extend([trained] * len(tokens))

        for i, message in enumerate(messages):
            role, content = message["role"], self.encode(message["content"])
            if role == "text":
                add([bos] if i else [], False)
                add([*content, eos], True)
            else:
                add([self._special(f"<|{role}_start|>")], False)
                add([*content, self._special(f"<|{role}_end|>")], role == "assistant")
        if completion:
            add([self._special("<|assistant_start|>")], False)
        elif ids[-1] != eos:
            add([eos], True)
        return ids, mask

    def _decode_conversation(self, ids: Sequence[int]) -> list[dict[str, str]]:
        starts = {self._specials.get(f"<|{role}_start|>"): role for role in _ROLES}
        ends = {self.eos_id, *(self._specials.get(f"<|{role}_end|>") for role in _ROLES)}
        messages: list[tuple[str, list[int]]] = []
        is_open = False
        for token in ids:
            if token in starts:
                messages.append((starts[token], []))
                is_open = True
            elif token in ends:
                is_open = False
            elif token != self.bos_id:
                if not is_open:
                    messages.append(("text", []))
                    is_open = True
                messages[-1][1].append(token)
        return [{"role": role, "content": self._decode(content)} for role, content in messages]


class _HalvesDecoder:
    """Holds back the first half of a surrogate pair until the second arrives."""

    def __init__(self, tokenizer: GenaiTokenizer) -> None:
        self._tokenizer = tokenizer
        self._utf16 = codecs.getincrementaldecoder("utf-16-le")("replace")

    def push(self, token: SupportsIndex, /) -> str:
        string = self._tokenizer.vocab[self._tokenizer._checked_id(token)]
        return self._utf16.decode(code_units(string))

    def flush(self) -> str:
        return self._utf16.decode(b"", final=True)


def code_units(text: str) -> bytes:
    """A text in UTF-16, lone surrogates included."""
    return text.encode("utf-16-le", "surrogatepass")


def each_text(texts: str | Iterable[str]) -> Iterable[str]:
    return [texts] if isinstance(texts, str | bytes) else texts


def spare_tokens(vocab_size: int, characters: int) -> int:
    """What a new vocabulary has left after the special tokens and its characters."""
    needed = len(SPECIALS) + characters
    if not characters:
        raise ValueError("there is no text to train the tokeniser on")
    if not needed <= operator.index(vocab_size) <= MAX_COUNT:
        raise ValueError(
            f"vocab_size must be from {needed} (the text's {characters} characters and "
            f"{len(SPECIALS)} special tokens) to {MAX_COUNT}, not {vocab_size}"
        )
    return vocab_size - needed
