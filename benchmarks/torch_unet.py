"""The denoiser's networks in PyTorch: channels last, with random weights, and fp16 on a GPU."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_gpt import Call, as_one_graph, compiled_if

from nanogpt.denoising.layers import WIDTHS

INPUTS = 16  # nine channels, padded because cuDNN is faster that way


class UNet(nn.Module):
    def __init__(self, network: str, channels: int = INPUTS) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        inputs = [channels]
        for i, stage in enumerate(WIDTHS[network].split(",")):
            widths = [inputs[i] + (inputs[8 - i] if i > 4 else 0), *map(int, stage.split())]
            layers = [nn.Conv2d(a, b, 3, padding=1) for a, b in itertools.pairwise(widths)]
            self.stages.append(nn.Sequential(*(m for conv in layers for m in (conv, nn.ReLU()))))
            inputs.append(widths[-1])

    def forward(self, x: Tensor) -> Tensor:
        inputs = []
        for i, stage in enumerate(self.stages):
            inputs.append(x)
            if i > 4:
                x = torch.cat([functional.interpolate(x, scale_factor=2.0), inputs[8 - i]], 1)
            x = functional.max_pool2d(stage(x), 2) if i < 4 else stage(x)
        return x


def denoising(network: str, images: list[Any], compiled: bool) -> tuple[Call, Call]:
    """The network on the device; and the same with the images' way there and the result's back."""
    torch.backends.cudnn.benchmark = True
    model = UNet(network).requires_grad_(False)
    model = model.to("cuda", torch.float16, memory_format=torch.channels_last)
    height, width, _ = images[0].shape
    padded = 1, height + -height % 16, width + -width % 16, INPUTS
    x = torch.zeros(padded, dtype=torch.float16, device="cuda")
    forward = compiled_if(lambda: model(x.permute(0, 3, 1, 2)), compiled)
    latest: dict[str, Any] = {}

    def run() -> None:
        latest["result"] = forward()

    on_device = as_one_graph(run) if compiled else run

    def from_numpy() -> Any:
        for i, image in enumerate(images):
            x[0, :height, :width, 3 * i : 3 * i + 3] = torch.from_numpy(image).cuda()
        on_device()
        return latest["result"][0, :, :height, :width].permute(1, 2, 0).float().cpu().numpy()

    return on_device, from_numpy


def training_step(network: str, batch: int, patch: int, gpu: bool) -> Call:
    """Eager: the absolute error and fused AdamW, on a batch that is on the device already."""
    torch.backends.cudnn.benchmark = True
    device, channels = ("cuda", INPUTS) if gpu else ("cpu", 9)
    model = UNet(network, channels).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    x, target = (
        torch.rand(batch, patch, patch, c, device=device).permute(0, 3, 1, 2) for c in (channels, 3)
    )

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16, enabled=gpu):
            loss = functional.l1_loss(model(x), target)
        loss.backward()
        optimizer.step()

    return step
