"""What a model file holds."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ..config import GPTConfig
from ..tokenizers import Tokenizer
from .globs import select_tensors

Tensors = dict[str, NDArray[Any]]
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(eq=False)
class Adapter:
    """A LoRA adapter. While it is attached, each chosen W is read as `W + alpha / rank * A @ B`.

    Attributes:
        variables: Globs that choose among the model's matrices.
        tensors: A [m, rank] and B [rank, n], by the name of their W [m, n].
    """

    rank: int
    alpha: float
    variables: list[str]
    tensors: dict[str, tuple[NDArray[Any], NDArray[Any]]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.rank, numbers.Integral) or self.rank < 1:
            raise ValueError(f"an adapter's rank must be a positive integer, not {self.rank!r}")
        if not isinstance(self.alpha, numbers.Real) or not math.isfinite(self.alpha):
            raise ValueError(f"an adapter's alpha must be a finite number, not {self.alpha!r}")
        if not isinstance(self.variables, list | tuple):
            raise TypeError(f"an adapter's variables must be a list, not {self.variables!r}")

    def check(self, config: GPTConfig, name: str) -> None:
        """Raises ValueError unless the tensors are those that `variables` chooses in this model."""
        matrices = config._matrix_shapes()
        shapes: dict[str, tuple[int, ...]] = {}
        for w in select_tensors(self.variables, matrices):
            rows, columns = matrices[w]
            pair = (rows, self.rank), (self.rank, columns)
            shapes.update(zip(lora_names(w, name), pair, strict=True))
        check_shapes(self.named_tensors(name), shapes)

    def named_tensors(self, name: str) -> Tensors:
        """A and B under the names that they have in a file."""
        return {
            key: tensor
            for w, pair in self.tensors.items()
            for key, tensor in zip(lora_names(w, name), pair, strict=True)
        }


@dataclass(eq=False)
class ModelFile:
    """A model in host memory.

    Attributes:
        tensors: Exactly `config.tensor_shapes()`, in float32 or float16, with any strides.
        tokenizer: When read from a file, it is padded to `config.vocab_size`.
        attached: The name of the adapter in use.
        meta: meta.json. The user's own metadata is under "meta".
        extras: The zip's other members, such as optimiser state, logs and the user's files.
        source: The URL or Hub id that the model came from, to save references to.
        window_size: The browser library's `windowSize`, which is kept but has no effect.
    """

    config: GPTConfig
    tensors: Tensors = field(repr=False)
    tokenizer: Tokenizer | None = None
    adapters: dict[str, Adapter] = field(default_factory=dict)
    attached: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, bytes] = field(default_factory=dict, repr=False)
    source: str | None = None
    window_size: str | None = None

    def facts(self, adapter_ranks: Mapping[str, int]) -> dict[str, object]:
        """A description for people."""
        c = self.config
        adapters = (
            f"{name} (rank {rank}{', attached' * (name == self.attached)})"
            for name, rank in adapter_ranks.items()
        )
        facts = {
            "name": self.meta.get("name"),
            "architecture": c.arch,
            "parameters": f"{c.parameter_count:,}",
            "layers": c.n_layer,
            "heads": c.n_head if c.kv_heads == c.n_head else f"{c.n_head} over {c.kv_heads}",
            "width": c.n_embd,
            "context": c.block_size,
            "vocabulary": c.vocab_size,
            "tokenizer": type(self.tokenizer).__name__ if self.tokenizer else "none",
            "adapters": ", ".join(adapters),
            "mode": self.meta.get("mode"),
        }
        return {name: value for name, value in facts.items() if value}

    def check(self) -> None:
        """Raises ValueError unless the parts fit together."""
        check_shapes(self.tensors, self.config.tensor_shapes())
        for name, adapter in self.adapters.items():
            adapter.check(self.config, name)
        if self.attached is not None and self.attached not in self.adapters:
            raise ValueError(
                f"the attached adapter {self.attached!r} is not among {list(self.adapters)}"
            )
        if self.tokenizer:
            self.tokenizer.padded(self.config.vocab_size)


def lora_names(w: str, adapter: str) -> tuple[str, str]:
    return f"{w}_{adapter}_loraA", f"{w}_{adapter}_loraB"


def check_shapes(tensors: Tensors, shapes: Shapes) -> None:
    """Raises ValueError unless the tensors have just these names and shapes."""
    if missing := [name for name in shapes if name not in tensors]:
        raise ValueError(f"tensors are missing: {some(missing)}")
    if unexpected := [name for name in tensors if name not in shapes]:
        raise ValueError(f"the configuration has no place for the tensors {some(unexpected)}")
    for name, shape in shapes.items():
        if tensors[name].shape != shape:
            raise ValueError(f"{name} has shape {tensors[name].shape}, but must have {shape}")


def some(names: Iterable[str]) -> str:
    """The first few of some names from a file, for a message."""
    names = list(names)
    return ", ".join(map(repr, names[:4])) + (f" and {len(names) - 4} more" if names[4:] else "")
