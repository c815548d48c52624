"""What the host knows of a session's streams, and the way past the end of the context."""

from collections.abc import Callable, Sequence

from .session import LONGEST_CHUNK, Session


class Contexts:
    """`tokens[i]` is what stream i has from position 0 on; the last of them is pending.

    With rotary positions the cache slides along the text for ever. A learned position table ends,
    so such a stream starts again at position 0 with the later half of its context.
    """

    def __init__(self, session: Session, tokens: list[list[int]]) -> None:
        self.session, self.tokens = session, tokens

    @property
    def positions(self) -> list[int]:
        return [len(tokens) - 1 for tokens in self.tokens]

    def fill(self, cached: Sequence[int], cancelled: Callable[[], bool] = lambda: False) -> bool:
        """Feeds each stream all that comes after its first `cached` tokens, unless cancelled."""
        new = [tokens[n:-1] for tokens, n in zip(self.tokens, cached, strict=True)]
        for done in range(0, max(map(len, new)), LONGEST_CHUNK):
            if cancelled():
                return False
            at = [n + min(done, len(tokens)) for tokens, n in zip(new, cached, strict=True)]
            self.session.feed([tokens[done : done + LONGEST_CHUNK] for tokens in new], at)
        self.set_pending()
        return True

    def set_pending(self) -> None:
        self.session.set_pending([tokens[-1] for tokens in self.tokens], self.positions)

    def make_room(self) -> int | None:
        """Restarts the streams that need it, and says how many steps all can take, if it is few."""
        config = self.session.config
        if config.rotary:
            return None
        full = [len(tokens) > config.block_size for tokens in self.tokens]
        if any(full):
            keep = (config.block_size + 1) // 2
            self.tokens = [t[-keep:] if f else t for t, f in zip(self.tokens, full, strict=True)]
            self.fill([0 if f else p for p, f in zip(self.positions, full, strict=True)])
        return config.block_size - max(self.positions)
