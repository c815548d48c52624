"""Beam search. The prompt runs once, and a beam inherits its parent's cache."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arguments import integer, number
from ..errors import DivergedError
from ..tokenizers import Tokenizer
from .contexts import Contexts
from .inspection import log_softmax
from .requests import Request
from .results import Beam
from .session import Session

LEAST_WIDTH = 8
MOST_BEAMS = 256

Progress = Callable[[list[Beam]], object] | None


@dataclass(frozen=True)
class _Path:
    tokens: tuple[int, ...] = ()
    log_probability: float = 0.0
    stream: int = 0  # whose cache holds all but its last token
    finish_reason: str | None = None


class BeamSearch:
    """The arguments are those of `Generator.beam_search`."""

    def __init__(
        self,
        tokenizer: Tokenizer | None,
        context_size: int,
        beams: int,
        max_tokens: int,
        top_k: int | None,
        top_p: float | None,
        whole_words: bool,
    ) -> None:
        if whole_words and not tokenizer:
            raise ValueError("whole_words needs a model with a tokenizer")
        self._tokenizer = tokenizer
        self._beams = integer("beams", beams, 1, MOST_BEAMS)
        self.width = max(self._beams, LEAST_WIDTH)
        self._max_tokens = integer("max_tokens", max_tokens, 1, 2**30)
        self.longest = self._max_tokens + (context_size if whole_words else 0)
        self._offers = self.width if top_k is None else min(integer("top_k", top_k, 1), self.width)
        self._top_p = 1.0 if top_p is None else number("top_p", top_p, "(0, 1]")

    def run(
        self, session: Session, prompt: list[int], request: Request[Any], progress: Progress
    ) -> list[Beam]:
        session.feed([prompt[:-1]], [0])
        shared = len(prompt) - 1
        session.copy_stream(0, slice(1, None), 0, shared)
        contexts = Contexts(session, [list(prompt) for _ in range(self.width)])
        paths = [_Path()]
        while not all(path.finish_reason for path in paths) and request._take_turn(1):
            if not session.config.rotary and len(contexts.tokens[0]) > session.config.block_size:
                shared = 0
            contexts.make_room()
            contexts.set_pending()
            paths = self._assign_streams(self._extend(paths, session.logits()), contexts, shared)
            if progress:
                progress(self._best(paths, "running"))
        return self._best(paths, "cancelled")

    def _extend(self, paths: list[_Path], logits: NDArray[np.float32]) -> list[_Path]:
        """The best of the finished paths and of the others' offers."""
        offers = self._offers_of(logits[[path.stream for path in paths if not path.finish_reason]])
        choices = [
            (path, token, log_p)
            for path in paths
            for token, log_p in ([(None, 0.0)] if path.finish_reason else next(offers))
        ]
        choices.sort(key=lambda choice: -(choice[0].log_probability + choice[2]))
        return [
            path if token is None else self._add(path, token, log_p)
            for path, token, log_p in choices[: self.width]
        ]

    def _offers_of(self, logits: NDArray[np.float32]) -> Iterator[list[tuple[int | None, float]]]:
        """Each row's likeliest tokens with their log probabilities, best first."""
        if not np.isfinite(logits).all():
            raise DivergedError("the model's logits are not finite")
        count, rows = min(self._offers, logits.shape[1]), np.arange(len(logits))[:, None]
        best = np.argpartition(-logits, count - 1)[:, :count]
        best = best[rows, np.lexsort((best, -logits[rows, best]))]
        log_p = log_softmax(logits)[rows, best]
        kept = (np.exp(log_p).cumsum(1) < self._top_p).sum(1) + 1
        for tokens, scores, n in zip(best.tolist(), log_p.tolist(), kept, strict=True):
            yield list(zip(tokens[:n], scores[:n], strict=True))

    def _add(self, path: _Path, token: int, log_p: float) -> _Path:
        path = replace(path, log_probability=path.log_probability + log_p)
        if self._tokenizer and token in self._tokenizer.stop_ids:
            return replace(path, finish_reason="eos")
        tokens = (*path.tokens, token)
        if self._tokenizer and self._max_tokens <= len(tokens) < self.longest:
            text = self._tokenizer.decode([token])
            if text[:1].isspace() and len(tokens) > self._max_tokens:
                return replace(path, finish_reason="length")
            if any(map(str.isspace, text.lstrip())):
                return replace(path, tokens=tokens, finish_reason="length")
        reason = "length" if len(tokens) == self.longest else None
        return replace(path, tokens=tokens, finish_reason=reason)

    def _assign_streams(self, paths: list[_Path], contexts: Contexts, shared: int) -> list[_Path]:
        """A parent's first child stays in its stream, so only the others need a copy."""
        parents = {path.stream for path in paths if not path.finish_reason}
        free = [stream for stream in range(self.width) if stream not in parents]
        before = contexts.tokens
        contexts.tokens = [[*tokens, 0] for tokens in before]
        for i, path in enumerate(paths):
            if path.finish_reason:
                continue
            stream = path.stream if path.stream in parents else free.pop()
            parents.discard(stream)
            if stream != path.stream:
                target = slice(stream, stream + 1)
                contexts.session.copy_stream(path.stream, target, shared, len(before[stream]))
            contexts.tokens[stream] = [*before[path.stream], path.tokens[-1]]
            paths[i] = replace(path, stream=stream)
        return paths

    def _best(self, paths: list[_Path], unfinished: str) -> list[Beam]:
        distinct: dict[object, Beam] = {}
        for path in paths:
            text = self._tokenizer.decode(path.tokens) if self._tokenizer else ""
            reason = path.finish_reason or unfinished
            beam = Beam(text, list(path.tokens), path.log_probability, reason)
            if math.isfinite(beam.log_probability):
                distinct.setdefault(text.strip() if self._tokenizer else path.tokens, beam)
        return list(distinct.values())[: self._beams]
