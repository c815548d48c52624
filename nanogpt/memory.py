"""How much memory a model needs, from its shape alone."""

from typing import Any, NamedTuple

from .arguments import integer
from .config import GPTConfig
from .device import describe
from .errors import OutOfMemoryError


class MemoryEstimate(NamedTuple):
    """In bytes.

    Attributes:
        weights: The parameters in float32.
        generation: These, and a full KV cache for each sequence of the batch.
        training: These, gradients, AdamW's state, and the activations of a batch.
    """

    weights: int
    generation: int
    training: int


def estimate_memory(
    config: GPTConfig,
    batch_size: int = 1,
    *,
    context: int | None = None,
    trained: int | None = None,
    half: bool = False,
    checkpointing: bool = False,
) -> MemoryEstimate:
    """What a model of this shape needs.

    Args:
        context: Tokens in each sequence; by default `block_size`.
        trained: How many parameters are trained; by default all.
        half: With 16-bit activations and cache, and such a copy of the weights, as on a GPU.
        checkpointing: With gradient checkpointing.
    """
    tokens = integer("batch_size", batch_size, 1) * (context or config.block_size)
    arch, width, size = config.architecture, config.n_embd, 2 if half else 4
    keys_and_values = 2 * config.kv_heads * config.head_size
    # Kept for the backward pass: the stream and its norm twice, qkv, the heads' output, and the
    # MLP's inside. Squared ReLU finds its slope from its result; the others keep their argument.
    inside = config.mlp_size * (3 if arch.gated else 1 if arch.activation == "relu2" else 2)
    block = (6 if half else 4) * width + keys_and_values + inside  # float32 repeats its norms
    kept = config.n_layer * width + block if checkpointing else config.n_layer * block
    per_token = kept + 3 * width + max(config.vocab_size, inside)
    weights = 4 * config.parameter_count
    resident = weights + weights // 2 * half
    state = 12 * (config.parameter_count if trained is None else trained)
    cache = size * tokens * config.n_layer * keys_and_values
    return MemoryEstimate(weights, resident + cache, resident + state + size * tokens * per_token)


def check_model_fits(config: GPTConfig, device: str) -> None:
    """A system that overcommits would grant the memory, and then kill the process."""
    need, available = estimate_memory(config).weights, describe(device).memory
    if need > available:
        raise OutOfMemoryError(
            f"{config.parameter_count:,} parameters need {need:,} bytes, and {device} has "
            f"{available:,}; use fewer layers, or a smaller width"
        )


def check_training_fits(
    config: GPTConfig, device: str, batch_size: int, accumulation: int = 1, **options: Any
) -> None:
    """Raises OutOfMemoryError, with advice, unless it does. The options are `estimate_memory`'s."""

    def need(parts: int, **changes: Any) -> int:
        return estimate_memory(config, -(-batch_size // parts), **options | changes).training

    available = describe(device).memory
    if need(accumulation) <= available:
        return
    splits = (2**i for i in range(batch_size.bit_length() + 1))
    if parts := next((n for n in splits if need(n) <= 0.9 * available), None):
        advice = f"use accumulation={parts}, or a batch size of {-(-batch_size // parts)}"
    elif need(batch_size, checkpointing=True) <= available:
        advice = "use gradient checkpointing with a smaller batch, or a shorter context"
    else:
        advice = "train a smaller model, or only a LoRA adapter"
    raise OutOfMemoryError(
        f"training with a batch of {batch_size} needs about {need(accumulation):,} bytes, and "
        f"{device} has {available:,}; {advice}"
    )
