"""Networks on a device, and the buffers and programs that run them, kept from frame to frame."""

import itertools
import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from .. import _core
from ..device import describe, open_device
from ..errors import FormatError, OutOfMemoryError
from ..tensor import Tensor
from . import tza
from .modes import Purpose
from .tiling import choose_tiling, round_up
from .weights import Weights

MB = 1 << 20
CHANNELS = 16  # of the network's input, padded
RESULT_CHANNELS = 4
MOST_IDLE = 4  # workspaces on one device
SLACK = 16 * MB  # for threads' own buffers, and the allocator's rounding


class Network:
    """One file's weights, arranged for a device."""

    def __init__(self, weights: Weights, device: str, precision: str) -> None:
        if precision not in ("auto", "fp32", "fp16"):
            raise ValueError(f"a UNet's precision must be auto, fp32 or fp16, not {precision!r}")
        able = open_device(device)
        wants_half = able.fast_f16 if precision == "auto" else precision == "fp16"
        self.dtype = "float16" if wants_half and able.half_activations else "float32"
        self.device, self.name, self.file = able.id, weights.name, weights.data
        self.largest_operand = _core.largest_operand(self.device)
        try:
            loaded = _core.unet_load(weights.data, self.device, self.dtype)
        except FormatError as error:
            raise FormatError(f"{weights.label}: {error}") from None
        self._unet, self.image_count, self.large, self.bytes = loaded
        self.purpose = Purpose.of(self.image_count, self.name, tza.note_in(self.file))
        # How far a result can depend on pixels outside a core that lies on the grid.
        self.overlap = 96 if self.large else 80
        self.idle: dict[Job, Workspace] = {}

    def __call__(self, x: Tensor) -> Tensor:
        return _core.unet_forward(self._unet, x)

    def arena_bytes(self, shape: tuple[int, int]) -> int:
        def run() -> tuple[Tensor, Tensor]:
            x = _core.full(self.device, self.dtype, (*shape, CHANNELS), 0)
            return x, self(x)

        return _core.measure(run)


class Job(NamedTuple):
    """All that decides a network's workspace."""

    height: int
    width: int
    prefilters: tuple[Network, ...]
    alpha: Network | None
    pixel_bytes: int  # that a tile's images take outside the workspace
    limit: int | None  # bytes

    @property
    def helpers(self) -> tuple[Network, ...]:
        return (*self.prefilters, self.alpha) if self.alpha else self.prefilters


def default_budget(device: str) -> int:
    """Room for a 4K frame in one piece where memory is plentiful."""
    found = describe(device)
    if found.kind == "discrete":
        return min(found.memory // 2, 8192 * MB)
    return min(found.memory // 4, 2048 * MB)


def bytes_needed(network: Network, job: Job, shape: tuple[int, int]) -> float:
    """For windows of this shape; infinite if a buffer would be more than the device allows."""
    networks = network, *job.helpers
    channels = CHANNELS + RESULT_CHANNELS * len(networks)
    pixel_bytes = channels * (2 if network.dtype == "float16" else 4) + job.pixel_bytes
    try:
        return sum(n.arena_bytes(shape) for n in networks) + math.prod(shape) * pixel_bytes
    except OutOfMemoryError:
        return math.inf


class Workspace:
    """Runs a network, and its helpers, on the window in `x`."""

    def __init__(self, network: Network, job: Job, shortage: int) -> None:
        """`shortage` is how often the device has refused a larger one."""
        networks = network, *job.helpers
        room = job.limit or default_budget(network.device)
        budget = max(room - sum(n.bytes for n in networks) - SLACK, room // 2)
        needed = partial(bytes_needed, network, job)
        if shortage:
            whole = needed((round_up(job.height), round_up(job.width)))
            budget = int(min(budget, whole)) >> shortage
        overlap = network.overlap + max((n.overlap for n in job.prefilters), default=0)
        self.tiling = choose_tiling(job.height, job.width, overlap, lambda s: needed(s) <= budget)
        self.bytes = needed(self.tiling.shape)
        if job.limit and job.limit < self.bytes < math.inf:
            raise ValueError(
                f"max_memory_mb is {job.limit / MB:g}, and the smallest tile of this frame needs "
                f"{math.ceil(self.bytes / MB)}"
            )
        trim(network.device, MOST_IDLE - 1, room - self.bytes)
        self.x = _core.allocate(network.device, network.dtype, (*self.tiling.shape, CHANNELS))
        self._programs = [_core.record(partial(n, self.x)) for n in networks]
        self.last_use = 0

    def run(self, index: int) -> Tensor:
        """The result of the main network, or of a helper. The next run overwrites it."""
        program, result = self._programs[index]
        program.run()
        return result


# Idle workspaces belong to their networks, and go with them, but share one allowance per device.
_lock = threading.Lock()
_networks: weakref.WeakSet[Network] = weakref.WeakSet()
_uses = itertools.count(1)


@contextmanager
def lease(network: Network, job: Job, shortage: int) -> Iterator[Workspace]:
    """A workspace for one thread. It holds no state, so it is kept however the frame ends."""
    with _lock:
        workspace = network.idle.pop(job, None)
    if shortage:
        workspace = None
        trim(network.device, 0, 0)
    workspace = workspace or Workspace(network, job, shortage)
    try:
        yield workspace
    finally:
        with _lock:
            workspace.last_use = next(_uses)
            network.idle[job] = workspace
            _networks.add(network)


def trim(device: str | None, most: int, room: float) -> None:
    """Frees all but the latest idle workspaces of a device, or of every device."""
    with _lock:
        idle = [(n, job) for n in _networks if device in (None, n.device) for job in n.idle]
        idle.sort(key=lambda place: -place[0].idle[place[1]].last_use)
        for count, (network, job) in enumerate(idle):
            room -= network.idle[job].bytes
            if count >= most or room < 0:
                del network.idle[job]
