"""What ng.compile must repeat on the host, around each replay of a recorded function."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field

from . import _core
lazy from .tensor import Tensor


@dataclass
class GradUse:
    """How a function used one tensor's `grad`."""

    tensor: Tensor
    read: bool  # before it was set, so that the recording depends on it
    outside: Tensor | None  # what it was before recording
    initial: Tensor | None  # stands in for that in the program
    final: Tensor | None = None


@dataclass
class Trace:
    before: list[Callable[[], None]] = field(default_factory=list)
    after: list[Callable[[], None]] = field(default_factory=list)
    grads: dict[int, GradUse] = field(default_factory=dict)

    def use_grad(self, t: Tensor, read: bool) -> None:
        if id(t) not in self.grads:
            outside = t._grad
            t._grad = stand_in(outside) if read and outside is not None else None
            self.grads[id(t)] = GradUse(t, read, outside, t._grad)

    def forget_unreachable(self) -> None:
        """Drops the tensors that nothing else holds, since nobody can ask for their `grad`."""
        uses = [(weakref.ref(u.tensor), u.read, u.outside, u.initial) for u in self.grads.values()]
        self.grads.clear()
        for reference, read, outside, initial in uses:
            if (t := reference()) is not None:
                self.grads[id(t)] = GradUse(t, read, outside, initial)


class _Thread(threading.local):
    trace: Trace | None = None


current = _Thread()


def stand_in(t: Tensor, device: str | None = None) -> Tensor:
    """A tensor like `t` for a program to read, to be filled before each replay."""
    return _core.allocate(device or t.device, t._dtype_name, t.shape)


def with_values(t: Tensor, action: Callable[[], None]) -> None:
    """Calls `action`, which reads `t`: now, or at each replay if a function is being compiled."""
    if current.trace is None:
        action()
    else:
        (current.trace.before if t._is_settled else current.trace.after).append(action)
