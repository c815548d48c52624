"""The network of csrc/models/gpt.h, bound to its tensors. Nothing here checks token ids."""

from collections.abc import Mapping

from .. import _core
from ..config import GPTConfig
from ..tensor import Tensor


class Network:
    def __init__(
        self,
        config: GPTConfig,
        tensors: Mapping[str, Tensor],
        compute: str,
        stream: str = "float32",
        *,
        dropout: float = 0.0,
        window: int = 0,
    ) -> None:
        arch = config.architecture
        sizes = config.n_layer, config.n_head, config.kv_heads, window
        family = arch.activation, arch.gated, arch.bias, arch.qk_norm
        self._settings = (*sizes, *family, config.epsilon, dropout, compute, stream)
        self._tensors = tuple(tensors.items())

    def blocks(self, ids: Tensor) -> Tensor:
        """The residual stream after the last block."""
        return _core.gpt_blocks(self._settings, self._tensors, ids)

    def embed(self, ids: Tensor) -> Tensor:
        return _core.gpt_embed(self._settings, self._tensors, ids)

    def block(self, index: int, x: Tensor) -> list[Tensor]:
        """One block's output; its queries, keys and values; and the stream after its attention."""
        return _core.gpt_block(self._settings, self._tensors, x, index)

    def features(self, x: Tensor) -> Tensor:
        return _core.gpt_features(self._settings, self._tensors, x)

    def logits(self, x: Tensor) -> Tensor:
        return _core.gpt_logits(self._settings, self._tensors, x)

    def loss(self, x: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return _core.gpt_loss(self._settings, self._tensors, x, targets, smoothing)
