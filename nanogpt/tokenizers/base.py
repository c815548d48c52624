"""What every tokeniser offers."""

import copy
import operator
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, Self, SupportsIndex

import numpy as np
from numpy.typing import NDArray

Message = Mapping[str, str]
ROLES = ("user", "assistant", "system", "text")


class Decoder(Protocol):
    """Decodes a token at a time. The pieces join to `decode(ids)` and never split a character."""

    def push(self, token: SupportsIndex, /) -> str:
        """The text that this token completes, which may be none yet."""

    def flush(self) -> str:
        """Whatever is still held back at the end."""


class Tokenizer(ABC):
    """Turns text and conversations into token ids, and back.

    A conversation is a list of `{"role": ..., "content": ...}`. The roles are "user", "assistant",
    "system", and "text" for a plain document. The name of a special token inside text stays text.

    Attributes:
        vocab_size: Ids run from 0 to vocab_size - 1.
        bos_id: The token that starts a document, or None.
        eos_id: The token that ends a document, or None.
        stop_ids: The tokens that end a reply.
        special_ids: The tokens that stand for something other than text.
        can_chat: Whether it can encode the roles "user", "assistant" and "system".
    """

    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    stop_ids: frozenset[int]
    special_ids: frozenset[int]
    can_chat: bool

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no special tokens added.

        Characters outside the vocabulary become the unknown token, and an UnknownCharacterWarning
        names them.
        """
        ids: list[int] = self.encode_array(text).tolist()
        return ids

    @abstractmethod
    def encode_array(self, text: str) -> NDArray[np.int32]:
        """`encode` as an array, for long texts."""

    def decode(self, ids: Iterable[SupportsIndex]) -> str:
        """The text of some ids. Special tokens appear by name, and half a character as U+FFFD."""
        return self._decode(self._checked_ids(ids))

    @abstractmethod
    def decoder(self) -> Decoder:
        """A new incremental decoder."""

    def encode_conversation(
        self, messages: Iterable[Message], completion: bool = False
    ) -> tuple[list[int], list[bool]]:
        """The ids of a conversation, and for each whether it is trained on as a target.

        With `completion`, the ids end where the assistant's next reply starts.
        """
        return self._encode_conversation(_checked_messages(messages), completion)

    def decode_conversation(self, ids: Iterable[SupportsIndex]) -> list[dict[str, str]]:
        """The messages that some ids spell."""
        return self._decode_conversation(self._checked_ids(ids))

    def encode_prompt(
        self, prompt: str | Iterable[Message], continue_last: bool = False
    ) -> list[int]:
        """The ids to generate from, which are never empty.

        Text is continued as the start of a document. A conversation gets the assistant's reply or,
        with `continue_last`, more of its last message, which is an "assistant" or "text" one.
        """
        if isinstance(prompt, str):
            return self._encode_start(prompt)
        messages = _checked_messages(prompt)
        if not continue_last:
            return self._encode_conversation(messages, True)[0]
        role = messages[-1]["role"] if messages else None
        if role == "text":
            return self._encode_start(messages[-1]["content"])
        if role != "assistant":
            raise ValueError(
                f"only an 'assistant' or 'text' message can be continued, not {role!r}"
            )
        return self._encode_unfinished(messages)

    def padded(self, vocab_size: int) -> Self:
        """This tokeniser for a model with `vocab_size` rows. The spare ids decode to nothing."""
        if vocab_size < self.vocab_size:
            raise ValueError(
                f"the tokeniser has {self.vocab_size} tokens, but the model only {vocab_size}"
            )
        if vocab_size == self.vocab_size:
            return self
        padded = copy.copy(self)
        padded._grow(vocab_size)
        return padded

    def for_chat(self) -> Tokenizer:
        """This tokeniser with a way to encode conversations, for a model that is to learn them."""
        if not self.can_chat:
            raise ValueError("this tokeniser has no role tokens, so it cannot encode conversations")
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}(vocab_size={self.vocab_size})"

    def _grow(self, vocab_size: int) -> None:
        self.vocab_size = vocab_size

    def _checked_id(self, token: SupportsIndex) -> int:
        index = operator.index(token)
        if not 0 <= index < self.vocab_size:
            raise ValueError(f"token id {index} is not from 0 to {self.vocab_size - 1}")
        return index

    def _checked_ids(self, ids: Iterable[SupportsIndex]) -> list[int]:
        indices = list(map(operator.index, ids))
        if indices:
            self._checked_id(min(indices))
            self._checked_id(max(indices))
        return indices

    @abstractmethod
    def _decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def _encode_start(self, text: str) -> list[int]:
        """A text as the start of a document."""

    @abstractmethod
    def _encode_unfinished(self, messages: Sequence[Message]) -> list[int]:
        """A conversation up to the end of its last message's content."""

    @abstractmethod
    def _encode_conversation(
        self, messages: Sequence[Message], completion: bool
    ) -> tuple[list[int], list[bool]]: ...

    @abstractmethod
    def _decode_conversation(self, ids: Sequence[int]) -> list[dict[str, str]]: ...


def _checked_messages(messages: Iterable[Message]) -> list[Message]:
    if isinstance(messages, str | bytes | Mapping):
        raise TypeError(f"a conversation must be a list of messages, not {reprlib.repr(messages)}")
    checked = list(messages)
    for i, message in enumerate(checked):
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
            raise TypeError(
                f"message {i} must be {{'role': str, 'content': str}}, not {reprlib.repr(message)}"
            )
        if message.get("role") not in ROLES:
            raise ValueError(
                f"message {i} has the role {message.get('role')!r}, not one of {', '.join(ROLES)}"
            )
    return checked
