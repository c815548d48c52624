"""ng.compile: record a function once, then replay it without Python between its ops."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from . import _core, tracing
from .autograd import grad_enabled, no_grad
from .errors import Error
from .tensor import Tensor, asarray

MAX_RECORDINGS = 16


def compile[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Records `function` once for each combination of argument shapes, and then replays that.

    Arguments and results may be nested in tuples, lists and dicts. NumPy arguments arrive as CPU
    tensors. Tensors that the function finds elsewhere, or that require_grad, are used in place;
    backward() and `grad` work inside. All else is a constant of the recording, Python's own side
    effects happen only while recording, and results carry no gradient.
    """
    recordings: OrderedDict[Hashable, list[_Recording]] = OrderedDict()
    lock = threading.RLock()

    @functools.wraps(function)
    def compiled(*args: P.args, **kwargs: P.kwargs) -> R:
        if _core.is_recording():
            return function(*args, **kwargs)
        arguments = _map_leaves(_host_tensor, (args, kwargs))
        key = _signature(arguments), grad_enabled()
        with lock:
            candidates = recordings.setdefault(key, [])
            recordings.move_to_end(key)
            if len(recordings) > MAX_RECORDINGS:
                recordings.popitem(last=False)
            recording = next((r for r in candidates if r.fits_grads()), None)
            if recording is None:
                recording = _Recording(function, arguments)
                candidates.append(recording)
            result: R = recording.replay(arguments)
            return result

    return compiled


class _Recording:
    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        args, kwargs = _map_leaves(lambda x: tracing.stand_in(x) if _is_input(x) else x, arguments)
        self.inputs = list(_inputs((args, kwargs)))
        self.fixed = [x for x in _leaves(arguments) if not _is_input(x)]  # keeps their ids taken
        self.trace = tracing.current.trace = tracing.Trace()
        try:
            self.program, self.results = _core.record(lambda: self._run(function, args, kwargs))
        finally:
            tracing.current.trace = None
            for use in self.trace.grads.values():
                final, use.tensor._grad, use.outside = use.tensor._grad, use.outside, None
                use.final = None if final is None else final._as_transient()
        self.changed = bytes(t._stamp != 0 for t in self.inputs)

    def _run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        results = _map_leaves(_detached, function(*args, **kwargs))
        for x in _leaves(results):
            if any(map(_is_recorded, _leaves(getattr(x, "__dict__", None)))):
                raise TypeError(
                    f"the next call would overwrite the tensors in a {type(x).__name__}; "
                    "return them in a tuple, list or dict"
                )
        self.trace.forget_unreachable()
        if _core.lost_tensor():
            raise Error(
                "the function replaced a tensor from outside it, which its replays would not do; "
                "change it in place instead, as in `w -= step` or `w[...] = new`"
            )
        return results

    def fits_grads(self) -> bool:
        return all(
            (use.tensor._grad is None) == (use.initial is None)
            for use in self.trace.grads.values()
            if use.read
        )

    def replay(self, arguments: Any) -> Any:
        tensors = tuple(_inputs(arguments))
        if self.program.clashes(tensors, self.changed):  # the program sees copies of them
            raise ValueError(
                "an argument shares memory with another tensor that the compiled function uses, "
                "and one of them is changed; pass a copy"
            )
        pairs = list(zip(self.inputs, tensors, strict=True))
        with no_grad():
            for inside, given in pairs:
                _core.assign(inside, given)
            for use in self.trace.grads.values():
                if use.initial is not None and use.tensor._grad is not None:
                    _core.assign(use.initial, use.tensor._grad)
            for action in self.trace.before:
                action()
            self.program.run()
            for action in self.trace.after:
                action()
            for (inside, given), changed in zip(pairs, self.changed, strict=True):
                if changed:
                    _core.assign(given, inside)
            for use in self.trace.grads.values():
                use.tensor._grad = use.final
            return _map_leaves(_copied, self.results)


def _is_input(x: object) -> bool:
    return isinstance(x, Tensor) and not x.requires_grad


def _is_recorded(x: object) -> bool:
    return isinstance(x, Tensor) and not x._has_values


def _host_tensor(x: Any) -> Any:
    if isinstance(x, Tensor) and x.requires_grad and not x._is_leaf:
        raise ValueError("gradients cannot pass into a compiled function; pass x.detach()")
    return asarray(x, device="cpu") if isinstance(x, np.ndarray) else x


def _detached(x: Any) -> Any:
    return x.detach() if isinstance(x, Tensor) else x


def _copied(x: Any) -> Any:
    return x.copy() if isinstance(x, Tensor) else x


def _map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        items = [_map_leaves(function, item) for item in tree]
        return getattr(type(tree), "_make", type(tree))(items)
    return function(tree)


def _leaves(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    _map_leaves(leaves.append, tree)
    return leaves


def _inputs(tree: Any) -> Iterator[Tensor]:
    return filter(_is_input, _leaves(tree))


def _signature(tree: Any) -> Hashable:
    if isinstance(tree, dict):
        return dict, tuple((key, _signature(value)) for key, value in tree.items())
    if isinstance(tree, tuple | list):
        return type(tree), tuple(map(_signature, tree))
    if isinstance(tree, Tensor):
        return id(tree) if tree.requires_grad else (tree.shape, tree._dtype_name, tree.device)
    if not isinstance(tree, Hashable):
        raise TypeError(f"a compiled function cannot take an unhashable {type(tree).__name__}")
    return type(tree), tree.hex() if isinstance(tree, float) else tree  # for -0.0 and NaN
