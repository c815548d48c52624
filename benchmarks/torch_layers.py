"""PyTorch's side of convolution.py."""

from typing import Any

import torch
from torch.nn import functional
from torch_gpt import wait

__all__ = ["functional", "tensor", "wait"]


def tensor(gpu: bool, array: Any, requires_grad: bool) -> torch.Tensor:
    torch.backends.cudnn.benchmark = True
    return (
        torch.from_numpy(array)
        .to("cuda" if gpu else "cpu", copy=True)
        .requires_grad_(requires_grad)
    )
