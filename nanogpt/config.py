"""The shape and architecture of a GPT, and the tensors that follow from them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .arguments import integer, number

MAX_COUNT = 2**24 - 1
MAX_HEAD_SIZE = 256


class Architecture(NamedTuple):
    """What sets one family of GPTs apart from the others."""

    activation: str
    epsilon: float
    gain: bool = True
    bias: bool = False  # in layers and norms; the norms then also subtract the mean
    qk_norm: bool = False
    gated: bool = False


ARCHITECTURES = {
    "genai-v2": Architecture("relu2", 1e-8, gain=False, qk_norm=True),
    "genai-v1": Architecture("gelu", 1e-8),
    "gpt2": Architecture("gelu", 1e-5, bias=True),
    "llama": Architecture("silu", 1e-5, gated=True),
}


@dataclass(frozen=True, kw_only=True)
class GPTConfig:
    """The shape of a GPT. Fields left as None take the architecture's usual value.

    Attributes:
        arch: "genai-v2", "genai-v1", "gpt2" or "llama".
        vocab_size: Rows of the token embedding.
        block_size: Tokens of context.
        n_layer: Blocks.
        n_head: Attention heads; they must divide n_embd.
        n_embd: Width.
        mlp_factor: Width of the MLP over n_embd.
        n_kv_head: Key and value heads; only llama may have fewer than n_head.
        rope: Rotary positions, or else a learned table. Only genai-v1 has the choice.
        rope_base: Base of the rotary frequencies; only llama may change it.
        norm_epsilon: Added to the mean square in norms; gpt2 and llama may change it.
        tie_embeddings: Whether the output layer is the token embedding; llama may untie them.
    """

    arch: str = "genai-v2"
    vocab_size: int = 2000
    block_size: int = 128
    n_layer: int = 6
    n_head: int = 4
    n_embd: int = 256
    mlp_factor: float = 4
    n_kv_head: int | None = None
    rope: bool | None = None
    rope_base: float = 10000.0
    norm_epsilon: float | None = None
    tie_embeddings: bool = True

    def __post_init__(self) -> None:
        if self.arch not in ARCHITECTURES:
            raise ValueError(f"arch must be one of {', '.join(ARCHITECTURES)}, not {self.arch!r}")
        counts = ["vocab_size", "block_size", "n_layer", "n_head", "n_embd"]
        for name in counts if self.n_kv_head is None else [*counts, "n_kv_head"]:
            object.__setattr__(self, name, integer(name, getattr(self, name), 1, MAX_COUNT))
        for name in ("mlp_factor", "rope_base", "epsilon"):
            number(name, getattr(self, name), "(0, inf)")
        self._check_architecture()
        self._check_sizes()

    def _check_architecture(self) -> None:
        choices = {
            "n_kv_head": (self.kv_heads != self.n_head, ["llama"]),
            "rope": (self.rotary != (self.arch != "gpt2"), ["genai-v1"]),
            "rope_base": (self.rope_base != 10000, ["llama"]),
            "norm_epsilon": (self.epsilon != self.architecture.epsilon, ["gpt2", "llama"]),
            "tie_embeddings": (not self.tie_embeddings, ["llama"]),
        }
        for name, (unusual, allowed) in choices.items():
            if unusual and self.arch not in allowed:
                raise ValueError(
                    f"{name}={getattr(self, name)} needs arch {' or '.join(allowed)}, "
                    f"not {self.arch}"
                )

    def _check_sizes(self) -> None:
        if self.n_embd % self.n_head:
            raise ValueError(f"n_head ({self.n_head}) must divide n_embd ({self.n_embd})")
        if self.n_head % self.kv_heads:
            raise ValueError(f"n_kv_head ({self.kv_heads}) must divide n_head ({self.n_head})")
        head = f"the head size, n_embd / n_head = {self.n_embd} / {self.n_head} = {self.head_size},"
        if self.rotary and self.head_size % 2:
            raise ValueError(f"{head} must be even")
        if self.head_size > MAX_HEAD_SIZE:
            raise ValueError(f"{head} must be at most {MAX_HEAD_SIZE}")
        if self.mlp_size < 1 or abs(self.mlp_factor * self.n_embd - self.mlp_size) > 1e-6:
            raise ValueError(
                f"mlp_factor ({self.mlp_factor}) times n_embd ({self.n_embd}) must be whole"
            )

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.arch]

    @property
    def head_size(self) -> int:
        return self.n_embd // self.n_head

    @property
    def kv_heads(self) -> int:
        return self.n_kv_head or self.n_head

    @property
    def mlp_size(self) -> int:
        return round(self.mlp_factor * self.n_embd)

    @property
    def rotary(self) -> bool:
        return self.arch != "gpt2" if self.rope is None else self.rope

    @property
    def epsilon(self) -> float:
        return self.architecture.epsilon if self.norm_epsilon is None else self.norm_epsilon

    @property
    def output_name(self) -> str:
        """Of the tensor that gives the logits."""
        return "token_embedding" if self.tie_embeddings else "output_embedding"

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.tensor_shapes().values()))

    def _matrix_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, shape in self.tensor_shapes().items() if len(shape) == 2}

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every parameter by name. A layer is `x @ W`.

        cAttn's columns are the queries, keys and values; a gated mlpHidden's are the gates and
        then the values. Rotary pairs are adjacent columns.
        """
        arch, width = self.architecture, self.n_embd
        shapes: dict[str, tuple[int, ...]] = {"token_embedding": (self.vocab_size, width)}

        def add(name: str, *shape: int) -> None:
            if len(shape) == 2 or arch.gain:
                shapes[name] = shape
            if arch.bias:
                shapes[f"{name}_bias"] = shape[-1:]

        if not self.rotary:
            shapes["positional_embedding"] = (self.block_size, width)
        for i in range(self.n_layer):
            add(f"block_{i}_rms1", width)
            add(f"block_{i}_cAttn", width, width + 2 * self.kv_heads * self.head_size)
            add(f"block_{i}_cProj", width, width)
            add(f"block_{i}_rms2", width)
            add(f"block_{i}_mlpHidden", width, self.mlp_size * (2 if arch.gated else 1))
            add(f"block_{i}_mlpOut", self.mlp_size, width)
        add("final_rms_norm", width)
        if not self.tie_embeddings:
            shapes["output_embedding"] = (self.vocab_size, width)
        return shapes
