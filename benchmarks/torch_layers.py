"""PyTorch's side of convolution.py."""

from collections.abc import Callable
from typing import Any

import torch
import torch_gpt
from torch import Tensor


class Theirs:
    functional = torch.nn.functional
    wait = staticmethod(torch_gpt.wait)

    def __init__(self, gpu: bool) -> None:
        self.device = "cuda" if gpu else "cpu"
        torch.backends.cudnn.benchmark = True

    def tensor(self, array: Any, requires_grad: bool) -> Tensor:
        return torch.from_numpy(array).to(self.device, copy=True).requires_grad_(requires_grad)

    def mean(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.addmm(bias, x, weight)

    def adamw(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(parameters, lr=1e-4, fused=True)

    def compile(self, step: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """The peer is eager."""
        return step
