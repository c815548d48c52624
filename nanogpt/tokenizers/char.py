"""One token for each character."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..errors import UnknownCharacterWarning, warn
from .genai import SPECIALS, GenaiTokenizer, code_units, each_text, spare_tokens

_CODE_UNITS = 0x10000
_UNKNOWN_TOKENS = ("", "<unk>", "<pad>", "_", " ", "<eos>")


class CharTokenizer(GenaiTokenizer):
    """One token for each UTF-16 code unit, so two for an emoji."""

    def __init__(self, vocab: Iterable[str]) -> None:
        super().__init__(vocab)
        self.unknown_id = next((self.vocab.index(t) for t in _UNKNOWN_TOKENS if t in self.vocab), 0)
        self.vocab = tuple("" if token == "<pad>" else token for token in self.vocab)
        ids = {t: i for i, t in enumerate(self.vocab) if len(t) == 1 and ord(t) < _CODE_UNITS}
        self._known = frozenset(ids)
        self._table = np.full(_CODE_UNITS, self.unknown_id, np.int32)
        self._table[list(map(ord, ids))] = list(ids.values())

    @classmethod
    def train(cls, texts: str | Iterable[str], vocab_size: int | None = None) -> CharTokenizer:
        """Collects the characters of some texts, in order of first appearance.

        Args:
            texts: One text, or any number.
            vocab_size: By default, just enough. Ids beyond that are left unused.
        """
        alphabet: dict[str, None] = {}
        for text in each_text(texts):
            alphabet.update(dict.fromkeys(_core.text_alphabet(text)))
        units = dict.fromkeys(_halves("".join(alphabet)))
        if vocab_size is None:
            vocab_size = len(SPECIALS) + len(units)
        return cls([*SPECIALS, *units, *[""] * spare_tokens(vocab_size, len(units))])

    def encode_array(self, text: str) -> NDArray[np.int32]:
        others = [c for c in _core.text_alphabet(text) if c not in self._known]
        if unknown := [c for c in others if not self._known.issuperset(_halves(c))]:
            warn(UnknownCharacterWarning(unknown))
        return _core.encode_units(text, self._table)


def _halves(text: str) -> list[str]:
    """A text's UTF-16 code units, each as a string."""
    return list(map(chr, np.frombuffer(code_units(text), "<u2").tolist()))
