"""Documents as one row of tokens."""

import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import UnknownCharacterWarning
from ..files.vocabularies import tokenizer_members
from ..ids import checked_ids
from ..tokenizers import BPETokenizer, CharTokenizer, HubTokenizer, Tokenizer
from . import cache
from .cache import Arrays
from .documents import Documents
from .encoding import Encoded, Encoder

_IDS_AT_ONCE = 1 << 22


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
    """The tokens of large data come from the cache, where they are put if they are missing."""
    if documents.ids is not None:
        return _from_ids(documents.ids, vocab_size)
    if tokenizer is None:
        raise ValueError("this model has no tokenizer, so it trains on token ids and not text")
    survey = documents._surveyed()
    dtype, key = _narrowest(max(vocab_size, tokenizer.vocab_size)), documents._key
    tokenizer.encode_array(survey.alphabet)  # one warning for all that is unknown, cached or not

    def make() -> Iterator[Arrays]:
        yield from _parts(
            Encoder(tokenizer).encode(documents._pieces()), dtype, survey.has_conversations
        )
        if key:
            documents._check_unchanged(key)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnknownCharacterWarning)
        if key:
            arrays = cache.cached(cache.key_of(key, _identity(tokenizer), dtype.str), make)
        else:
            arrays = _joined(make())
    fingerprint = arrays["fingerprint"].tobytes().hex()
    return TokenStore(arrays["tokens"], arrays.get("mask"), arrays.get("starts"), fingerprint)


def _narrowest(vocab_size: int) -> np.dtype[Any]:
    return np.dtype(np.uint16 if vocab_size <= 1 << 16 else np.int32)


def _from_ids(ids: NDArray[Any], vocab_size: int) -> TokenStore:
    """The array is not copied, for it may be mapped from a file."""
    if ids.ndim != 1:
        raise ValueError(f"token data must be one row, not shape {ids.shape}")
    digest = hashlib.sha256()
    for start in range(0, len(ids), _IDS_AT_ONCE):
        part = checked_ids(ids[start : start + _IDS_AT_ONCE], vocab_size)
        digest.update(part.astype(_narrowest(vocab_size)).data)
    return TokenStore(ids, None, None, digest.hexdigest())


def _parts(encoded: Iterable[Encoded], dtype: np.dtype[Any], masked: bool) -> Iterator[Arrays]:
    """The arrays of a store, a part at a time."""
    digest, mask_digest, count = hashlib.sha256(), hashlib.sha256(), 0
    yield {"tokens": np.empty(0, dtype)}
    for tokens, mask, starts in encoded:
        part = {"tokens": tokens.astype(dtype)}
        digest.update(part["tokens"].data)
        if masked:
            part["mask"] = np.ones(len(tokens), bool) if mask is None else mask
            part["starts"] = starts.astype(np.int64) + count
            mask_digest.update(part["mask"].data)
        count += len(tokens)
        yield part
    digest.update(mask_digest.digest() if masked else b"")
    yield {"fingerprint": np.frombuffer(digest.digest(), np.uint8)}


def _joined(parts: Iterable[Arrays]) -> Arrays:
    lists = defaultdict(list)
    for part in parts:
        for name, array in part.items():
            lists[name].append(array)
    return {name: np.concatenate(arrays) for name, arrays in lists.items()}


def _identity(tokenizer: Tokenizer) -> object:
    if type(tokenizer) not in (CharTokenizer, BPETokenizer, HubTokenizer):
        return os.urandom(16).hex()  # there is no telling what another class depends on
    files = [hashlib.sha256(data).hexdigest() for data in tokenizer_members(tokenizer).values()]
    return files, tokenizer.bos_id, tokenizer.eos_id, getattr(tokenizer, "unknown_id", None)
