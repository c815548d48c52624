"""What generation gives back."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..display import View, attention_table, shaded_text
from ..terminal import printable

Array = NDArray[np.float32]


@dataclass(slots=True, eq=False)
class Token:
    """One new token. The fields after `text` are None unless `inspect` or `targets` asks for them.

    Attributes:
        text: What it adds to the text. That is "" for the first part of a split character.
        probability: Its own share of `distribution`.
        confidence: 1 - entropy / ln(vocabulary): 0 for a flat distribution, 1 for a certain one.
        loss: -ln of the model's probability for this step's target.
        logits: [vocabulary], as the model gave them.
        distribution: [vocabulary]: their softmax at the temperature (1 if greedy), before any
            penalty or cut.
        attention: [layer, head, key], over the tokens in the context, oldest first.
        hidden: [layer, width]: each block's output.
        lens: [layer, vocabulary]: the logits if the model ended after each block.
        sublayers: [layer, 4, width]: attention's normed input and its output, then the MLP's.
        features: [width]: the final norm's output.
    """

    id: int
    text: str = ""
    probability: float | None = None
    confidence: float | None = None
    loss: float | None = None
    logits: Array | None = field(default=None, repr=False)
    distribution: Array | None = field(default=None, repr=False)
    attention: Array | None = field(default=None, repr=False)
    hidden: Array | None = field(default=None, repr=False)
    lens: Array | None = field(default=None, repr=False)
    sublayers: Array | None = field(default=None, repr=False)
    features: Array | None = field(default=None, repr=False)


@dataclass
class Generation:
    """The new text, without the prompt, the end token or a stop string.

    Attributes:
        tokens: The new tokens' ids.
        finish_reason: "length", "eos", "stop" or "cancelled".
        prompt_tokens: How many of the prompt's tokens the model saw.
        truncated: How many were dropped from its start to fit the context.
        cached_tokens: How many of `prompt_tokens` were in the cache from an earlier turn of a chat.
        seed: Repeats this result.
        details: A Token for each id.
        prompt_pieces: The text of each prompt token, if attention was inspected.
    """

    text: str
    tokens: list[int]
    finish_reason: str
    prompt_tokens: int
    truncated: int
    cached_tokens: int
    seed: int
    details: list[Token] = field(repr=False, compare=False)
    prompt_pieces: list[str] = field(default_factory=list, repr=False, compare=False)

    def __str__(self) -> str:
        """The text for a terminal, with any control codes spelt out."""
        return printable(self.text)

    def _repr_html_(self) -> str:
        return shaded_text((token.text, token.probability) for token in self.details)

    def show_attention(self, index: int = -1, layer: int | None = None) -> View:
        """What the model looked at to choose one token: each layer's mean, or one layer's heads."""
        weights = self.details[index].attention
        if weights is None:
            raise ValueError("this needs generate(..., inspect='attention')")
        before = self.prompt_pieces + [token.text for token in self.details[:index]]
        label, rows = ("layer", weights.mean(1)) if layer is None else ("head", weights[layer])
        named = {f"{label} {i}": row for i, row in enumerate(rows)}
        return attention_table(before[-weights.shape[-1] :], named)


@dataclass
class Beam:
    """One result of a beam search. `score` is the product of its tokens' probabilities."""

    text: str
    tokens: list[int]
    log_probability: float
    finish_reason: str

    @property
    def score(self) -> float:
        return float(np.exp(self.log_probability))
