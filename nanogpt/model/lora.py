"""A LoRA adapter on a device."""

from collections.abc import Iterable, Mapping

import numpy as np

from .. import _core
from ..config import GPTConfig
from ..files import Adapter, select_tensors
from ..files.model_file import lora_names
from ..tensor import Tensor, asarray
from .weights import INITIAL_DEVIATION, Derived


def new_adapter(
    config: GPTConfig, rank: int, alpha: float, variables: str | Iterable[str], seed: int
) -> Adapter:
    """An adapter that changes nothing yet: A is random and B is zero."""
    adapter = Adapter(rank, alpha, [variables] if isinstance(variables, str) else list(variables))
    matrices = config._matrix_shapes()
    rng = np.random.default_rng(seed)
    for name in select_tensors(adapter.variables, matrices):
        rows, columns = matrices[name]
        a = INITIAL_DEVIATION * rng.standard_normal((rows, rank), np.float32)
        adapter.tensors[name] = a, np.zeros((rank, columns), np.float32)
    if not adapter.tensors:
        examples = ", ".join(list(matrices)[:6])
        raise ValueError(f"variables={variables!r} matches no matrix; they are {examples}, ...")
    return adapter


class Lora:
    def __init__(self, adapter: Adapter, device: str) -> None:
        self.rank, self.alpha, self.variables = adapter.rank, adapter.alpha, list(adapter.variables)
        self.pairs = {
            name: [asarray(np.array(x, np.float32, order="C"), device=device).copy() for x in pair]
            for name, pair in adapter.tensors.items()
        }
        self.merged = Derived()

    def to_host(self) -> Adapter:
        tensors = {name: (a.numpy(), b.numpy()) for name, (a, b) in self.pairs.items()}
        return Adapter(self.rank, self.alpha, list(self.variables), tensors)

    def parameters(self, adapter_name: str) -> Mapping[str, Tensor]:
        return {
            key: t
            for name, pair in self.pairs.items()
            for key, t in zip(lora_names(name, adapter_name), pair, strict=True)
        }

    def apply(self, name: str, weight: Tensor, dtype: str = "float32") -> Tensor:
        """`weight + alpha / rank * A @ B`, in the weight's layout."""
        a, b = self.pairs[name]
        return _core.low_rank_sum(weight, a, b * (self.alpha / self.rank), dtype)
