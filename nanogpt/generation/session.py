"""A KV cache for some streams of tokens, with the programs that fill it and decode from it."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core, ops
from ..model import GPT
from ..model.network import Network
from ..model.scoring import padding_is_cheap
from ..tensor import Tensor
from .options import SAMPLER

HISTORY = 256  # the most tokens drawn before the host looks
LONGEST_CHUNK = 512  # of one stream's prompt in one pass
CHUNK_ROWS = 4096  # of all streams together
MAX_PROGRAMS = 12
ALIGNMENT, LARGEST_STACK = 128, 1 << 25  # in elements, as every device allows


def window_for(model: GPT, streams: int, tokens: int) -> int:
    """A cache size for so many tokens. Sizes are few, so that sessions can be used again."""
    size = 1 << (max(tokens, 1024 // streams, 64) - 1).bit_length()
    return min(size, model.config.block_size)


def _padded_length(length: int) -> int:
    """At most an eighth more, so that prompts of about one length share a program."""
    step = max(8, 1 << max(length.bit_length() - 4, 0))
    return length + -length % step


def _pass_length(left: NDArray[np.int64], device: str) -> int:
    """The longest of these lengths that does not pad the shorter ones wastefully."""
    lengths = sorted(set(left.tolist()) - {0})
    thrifty = (n for n in lengths if padding_is_cheap(np.minimum(left, n), device))
    return int(max(thrifty, default=lengths[0]))


def _stacked_zeros(count: int, shape: tuple[int, ...], dtype: str, device: str) -> list[Tensor]:
    """So many aligned arrays, in few stacks, so that one op can copy between streams in many."""
    size = math.prod(shape)
    pitch = size + -size % ALIGNMENT
    height = max(LARGEST_STACK // pitch, 1)
    heights = (min(height, count - first) for first in range(0, count, height))
    rows = (ops.zeros((n, pitch), dtype=dtype, device=device) for n in heights)
    return [t[:, :size].reshape(-1, *shape) for t in rows]


class Session:
    """Each stream has a *pending* token: the one that the next step feeds at its position.

    The cache is a ring with room for a chunk beyond the window. So a pass can be padded, or skip a
    stream: what it writes ahead of a stream's position is overwritten before anything reads it.
    """

    def __init__(self, model: GPT, tensors: dict[str, Tensor], streams: int, window: int) -> None:
        self.config, self.device = model.config, model.device
        self.tensors, self.streams, self.window = tensors, streams, window
        self.seconds_per_step = 1.0
        self._dtypes = model._dtypes
        self._chunk = min(window, LONGEST_CHUNK, max(CHUNK_ROWS // streams, 8))
        self.capacity = window + self._chunk
        shape = streams, self.config.kv_heads, self.capacity, self.config.head_size
        layers = range(self.config.n_layer)
        names = [f"block_{i}_{part}" for i in layers for part in ("keys", "values")]
        self._stacks = _stacked_zeros(len(names), shape, self._dtypes.cache, self.device)
        caches = (stack[i] for stack in self._stacks for i in range(stack.shape[0]))
        self.cache = dict(zip(names, caches, strict=True))
        self.pending = self._integers(streams, 1)
        self.positions = self._integers(streams)
        self._samplers = self._integers(streams, SAMPLER.itemsize // 4)
        self._seen = self._integers(streams, -(-self.config.vocab_size // 32))
        self._history = self._integers(streams, HISTORY)
        self._drawn = 0
        self._programs: dict[Hashable, tuple[_core.Program, Any]] = {}
        self._prompts: dict[tuple[int, int], Tensor] = {}

    def _integers(self, *shape: int) -> Tensor:
        return ops.zeros(shape, dtype="int32", device=self.device)

    def network(self, streams: int | None = None) -> Network:
        """The model with this cache, or with its first few streams."""
        state = {name: t[:streams] for name, t in self.cache.items()}
        tensors = self.tensors | state | {"positions": self.positions[:streams]}
        return Network(self.config, tensors, self._dtypes.products, window=self.window)

    def run[T](self, key: Hashable, function: Callable[[], T], times: int = 1) -> T:
        """Replays `function`, which is recorded the first time. Its results are overwritten."""
        recorded = self._programs.pop(key, None) or _core.record(function)
        self._programs[key] = recorded
        if len(self._programs) > MAX_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        recorded[0].run(times)
        result: T = recorded[1]
        return result

    def feed(self, prompts: Sequence[Sequence[int]], positions: Sequence[int]) -> None:
        """Puts tokens into the cache of the first few streams, from the given positions on.

        Streams leave the passes from the back, so this is quickest with the longest prompt first.
        """
        at, done = np.zeros(self.streams, np.int32), 0
        while (left := np.clip([len(prompt) - done for prompt in prompts], 0, self._chunk)).any():
            left = np.trim_zeros(left, "b")
            length = min(_padded_length(_pass_length(left, self.device)), self._chunk)
            ids = np.zeros((len(left), length), np.int32)
            for i, prompt in enumerate(prompts[: len(left)]):
                part = prompt[done : done + length]
                ids[i, : len(part)] = part
                at[i] = positions[i] + min(done, len(prompt))
            _core.write(self.positions, at)
            self._feed_chunk(ids)
            done += length

    def _feed_chunk(self, ids: NDArray[np.int32]) -> None:
        streams, length = ids.shape
        if (streams, length) not in self._prompts:
            self._prompts[streams, length] = self._integers(streams, length)
        prompt = self._prompts[streams, length]

        def fill_cache() -> None:
            self.network(streams).blocks(prompt)

        _core.write(prompt, ids)
        self.run(("prompt", streams, length), fill_cache)

    def set_pending(self, tokens: Sequence[int], positions: Sequence[int]) -> None:
        _core.write(self.pending, np.array(tokens, np.int32))
        _core.write(self.positions, np.array(positions, np.int32))

    def set_samplers(self, samplers: list[tuple[Any, ...]], seen: Sequence[Sequence[int]]) -> None:
        """`seen` has each stream's tokens for the repetition penalty, or is empty without one."""
        _core.write(self._samplers, np.array(samplers, SAMPLER).view(np.int32))
        self._drawn = 0
        if seen:
            flags = np.zeros((self.streams, 32 * self._seen.shape[1]), bool)
            for row, tokens in zip(flags, seen, strict=True):
                row[tokens] = True
            _core.write(self._seen, np.packbits(flags, axis=1, bitorder="little"))

    def sample(self, logits: Tensor) -> None:
        """For recorded steps: draws each stream's next pending token."""
        state = self._samplers, self._seen, self.positions, self.pending, self._history
        _core.sample(logits.reshape(self.streams, -1), *state)

    def decode(self, steps: int) -> None:
        """Sets the device drawing each stream's next tokens, which `take_drawn` collects."""

        def step() -> None:
            network = self.network()
            self.sample(network.logits(network.blocks(self.pending)))

        self.run("decode", step, steps)

    def take_drawn(self, steps: int) -> list[list[int]]:
        """Waits for the tokens of the steps since the last call. -1 stands for broken logits."""
        slots = np.arange(self._drawn, self._drawn + steps) % HISTORY
        self._drawn += steps
        drawn: list[list[int]] = self._history.numpy()[:, slots].tolist()
        return drawn

    def logits(self) -> NDArray[np.float32]:
        """Feeds the pending tokens, and gives the logits [stream, vocabulary] after them."""

        def step() -> Tensor:
            network = self.network()
            return network.logits(network.blocks(self.pending))

        return self.run("logits", step).numpy()[:, 0]

    def copy_stream(self, source: int, targets: slice, begin: int, end: int) -> None:
        """Gives other streams what one has cached for the positions from `begin` up to `end`."""
        slots = slice(begin, end) if end <= self.capacity else slice(None)
        for stack in self._stacks:
            stack[:, targets, :, slots] = stack[:, source : source + 1, :, slots]
