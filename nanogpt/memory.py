"""How much memory a model needs, from its shape alone."""

from typing import NamedTuple

from .arguments import integer
from .config import GPTConfig


class MemoryEstimate(NamedTuple):
    """Bytes in fp32. Mixed precision about halves all but the weights and the optimiser's state.

    Attributes:
        weights: The parameters.
        generation: These, and a full KV cache for each sequence of the batch.
        training: These, their gradients, AdamW's state, and the activations of a batch.
    """

    weights: int
    generation: int
    training: int


def estimate_memory(config: GPTConfig, batch_size: int = 1) -> MemoryEstimate:
    tokens = integer("batch_size", batch_size, 1) * config.block_size
    arch, width = config.architecture, config.n_embd
    keys_and_values = 2 * config.kv_heads * config.head_size
    # Kept for the backward pass: the stream and its norm twice, qkv, the heads' output, and the
    # MLP's inside. Squared ReLU finds its slope from its result; the others keep their argument.
    inside = config.mlp_size * (3 if arch.gated else 1 if arch.activation == "relu2" else 2)
    block = 6 * width + keys_and_values + inside
    per_token = config.n_layer * block + 3 * width + max(config.vocab_size, inside)
    weights = 4 * config.parameter_count
    cache = 4 * tokens * config.n_layer * keys_and_values
    return MemoryEstimate(weights, weights + cache, 4 * weights + 4 * tokens * per_token)
