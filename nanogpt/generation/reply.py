"""One stream's new tokens as they turn into text, until something ends it."""

from ..errors import DivergedError
from ..tokenizers import Tokenizer
from .options import Options
from .results import Token


class Reply:
    """Tokens are held back while they end in half a character or the start of a stop string.

    Attributes:
        tokens: Those that are final.
        finish_reason: None until it has ended.
    """

    def __init__(self, tokenizer: Tokenizer | None, options: Options) -> None:
        self.tokens: list[Token] = []
        self.finish_reason = None if options.max_tokens else "length"
        self._decoder = tokenizer.decoder() if tokenizer else None
        self._end_ids = tokenizer.stop_ids if tokenizer and not options.ignore_eos else frozenset()
        self._stop, self._room = options.stop, options.max_tokens
        self._held: list[Token] = []

    @property
    def can_end_early(self) -> bool:
        return bool(self._end_ids or self._stop)

    def add(self, token: Token) -> None:
        if self.finish_reason:
            return
        if token.id < 0:
            raise DivergedError(
                "the model's logits are not finite: its weights are broken, or its numbers are too "
                "large for fp16, in which case precision='fp32' helps"
            )
        if token.id in self._end_ids:
            self.finish("eos")
            return
        token.text = self._decoder.push(token.id) if self._decoder else ""
        self._held.append(token)
        self._room -= 1
        unsure = self._may_stop() if self._stop else False
        if not self._room and not self.finish_reason:
            self.finish("length")
        elif not unsure and (token.text or not self._decoder):
            self._release()

    def finish(self, reason: str) -> None:
        if self._decoder and self._held and reason != "stop":
            self._held[-1].text += self._decoder.flush()
        self.finish_reason = reason
        self._release()

    def _release(self) -> None:
        self.tokens += self._held
        self._held.clear()

    def _may_stop(self) -> bool:
        """Ends the reply at a stop string, or tells whether one may have begun."""
        text = "".join(token.text for token in self._held)
        starts = [text.index(stop) for stop in self._stop if stop in text]
        if not starts:
            return any(
                text.endswith(stop[:size]) for stop in self._stop for size in range(1, len(stop))
            )
        keep = min(starts)
        for token in self._held:
            token.text, keep = token.text[:keep], max(keep - len(token.text), 0)
        self.finish("stop")
        return False
