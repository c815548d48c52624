"""The GPT shapes that are timed, and the modes in which PyTorch runs them."""

from dataclasses import replace
from typing import Any

from common import Settings, seconds_per_call

from nanogpt import GPTConfig
from nanogpt.training import PRESETS

CONFIGS = {name: preset.config for name, preset in PRESETS.items()}
CONFIGS["odd"] = replace(CONFIGS["class"], n_embd=320, n_head=5, block_size=200, vocab_size=3001)
CONFIGS["smollm2"] = GPTConfig(
    arch="llama",
    vocab_size=49152,
    block_size=8192,
    n_layer=30,
    n_head=9,
    n_kv_head=3,
    n_embd=576,
    mlp_factor=1536 / 576,
    rope_base=1e5,
)


def pytorch_modes(settings: Settings) -> dict[str, bool]:
    """Whether each one is compiled, by its name."""
    if not settings.has_peer("torch"):
        return {}
    modes = {"PyTorch eager": False}
    if settings.peers == "best":
        modes["PyTorch compiled" + ", one CUDA graph" * settings.gpu] = True
    return modes


def pytorch_seconds(settings: Settings, make: str, *args: Any) -> dict[str, float]:
    """The faster mode's time for the call that this function of torch_gpt makes."""
    times = {}
    for mode, compiled in pytorch_modes(settings).items():
        import torch_gpt

        call = getattr(torch_gpt, make)(*args, settings.gpu, compiled)
        times[mode] = seconds_per_call(call, settings, torch_gpt.wait)
    return least(times)


def least(figures: dict[str, float]) -> dict[str, float]:
    return dict(sorted(figures.items(), key=lambda item: item[1])[:1])
