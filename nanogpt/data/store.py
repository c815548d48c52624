"""Documents as one row of tokens."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ids import checked_ids
from ..tokenizers import Tokenizer
from .documents import Document, Documents


@dataclass(eq=False)
class TokenStore:
    """A text is its start token, its tokens and its end token. The arrays may be memory-mapped.

    Attributes:
        tokens: Integers of any type, all within the vocabulary.
        mask: Whether each token is learnt as a target. None unless there are conversations.
        starts: Where each document begins. None unless there are conversations.
        fingerprint: The same for the same tokens and mask, wherever they came from.
    """

    tokens: NDArray[Any]
    mask: NDArray[np.bool_] | None
    starts: NDArray[np.int64] | None
    fingerprint: str


def tokenize(documents: Documents, tokenizer: Tokenizer | None, vocab_size: int) -> TokenStore:
    if documents.ids is not None:
        tokens = checked_ids(documents.ids, vocab_size)
        if tokens.ndim != 1:
            raise ValueError(f"token data must be one row, not shape {tokens.shape}")
        return TokenStore(tokens, None, None, hashlib.sha256(tokens.data).hexdigest())
    if tokenizer is None:
        raise ValueError("this model has no tokenizer, so it trains on token ids and not text")
    encoded = [_encode(document, tokenizer) for document in list(documents) or [""]]
    tokens, mask = (np.concatenate(column) for column in zip(*encoded, strict=True))
    fingerprint = hashlib.sha256(tokens.tobytes() + mask.tobytes()).hexdigest()
    if not documents.has_conversations:
        return TokenStore(tokens, None, None, fingerprint)
    starts = np.cumsum([0] + [len(ids) for ids, _ in encoded[:-1]])
    return TokenStore(tokens, mask, starts, fingerprint)


def _encode(
    document: Document, tokenizer: Tokenizer
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    if not isinstance(document, str):
        ids, mask = tokenizer.encode_conversation(document)
        return np.array(ids, np.int32), np.array(mask, bool)
    start, end = (
        np.array([] if token is None else [token], np.int32)
        for token in (tokenizer.bos_id, tokenizer.eos_id)
    )
    tokens = np.concatenate([start, tokenizer.encode_array(document), end])
    return tokens, np.ones(len(tokens), bool)
