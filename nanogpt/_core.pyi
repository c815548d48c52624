from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .tensor import Tensor

_T = TypeVar("_T")

# csrc/python/tensor.c
class TensorBase:
    requires_grad: bool
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def device(self) -> str: ...
    @property
    def _strides(self) -> tuple[int, ...]: ...
    @property
    def _dtype_name(self) -> str: ...
    @property
    def _is_leaf(self) -> bool: ...
    @property
    def _has_values(self) -> bool: ...
    @property
    def _stamp(self) -> int | None:
        """Changes whenever the values may have; None while NumPy can change them unseen."""
    @property
    def _loss_scale(self) -> float: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def set_tensor_type(cls: type[TensorBase], /) -> None: ...
def borrow(array: NDArray[Any], /) -> Tensor: ...
def write(t: Tensor, data: bytes | NDArray[Any], /) -> None: ...

# csrc/python/ops.c
_Layer = tuple[Tensor, Tensor | None, Tensor | None]  # weight, scales, bias
_Norm = tuple[Tensor | None, Tensor | None, bool, float]  # gain, shift, center, epsilon

def allocate(device: str | None, dtype: str, shape: Sequence[int], /) -> Tensor: ...
def full(device: str | None, dtype: str, shape: int | Sequence[int], value: float, /) -> Tensor: ...
def to(t: Tensor, device: str | None, /) -> Tensor: ...
def copy(t: Tensor, dtype: str, /) -> Tensor: ...
def detach(t: Tensor, /) -> Tensor: ...
def reinterpret(t: Tensor, dtype: str, /) -> Tensor: ...
def reshape(t: Tensor, shape: int | Sequence[int], /) -> Tensor: ...
def permute(t: Tensor, axes: Sequence[int], /) -> Tensor: ...
def broadcast(t: Tensor, shape: int | Sequence[int], /) -> Tensor: ...
def slice(t: Tensor, axis: int, start: int, count: int, step: int, /) -> Tensor: ...
def assign(target: Tensor, value: Tensor | float, /) -> None: ...
def map(
    function: str,
    a: Tensor | float,
    b: Tensor | float = 0,
    c: Tensor | float = 0,
    activation: str | None = None,
    /,
) -> Tensor: ...
def reduce(t: Tensor, function: str, axis_bits: int, scale: float, /) -> Tensor: ...
def matmul(a: Tensor, b: Tensor, /) -> Tensor: ...
def low_rank_sum(weight: Tensor, a: Tensor, b: Tensor, dtype: str, /) -> Tensor: ...
def norm(x: Tensor, norm: _Norm, /) -> Tensor: ...
def layers(
    x: Tensor,
    norm: _Norm | None,
    activation: str | None,
    gated: bool,
    residual: Tensor | None,
    compute: str,
    first: _Layer,
    second: _Layer = ...,
    /,
) -> Tensor: ...
def attention(
    qkv: Tensor,
    heads: int,
    kv_heads: int,
    turns: Tensor | None,
    qk_norm: bool,
    epsilon: float,
    positions: Tensor = ...,
    keys: Tensor = ...,
    values: Tensor = ...,
    window: int = ...,
    /,
) -> Tensor: ...
def embed(
    ids: Tensor | None,
    table: Tensor,
    dtype: str,
    scales: Tensor | None = None,
    places: Tensor | None = None,
    positions: Tensor | None = None,
    /,
) -> Tensor: ...
def cross_entropy(
    x: Tensor, targets: Tensor, smoothing: float, weight: Tensor | None = None, /
) -> Tensor: ...
def dropout(
    x: Tensor, rate: float, seed: Tensor, stream: int, residual: Tensor | None, /
) -> Tensor: ...
def grad_enabled() -> bool: ...

class GradMode:
    def __init__(self, enabled: bool, /) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

def gradients(root: Tensor, seed: Tensor, /) -> list[Tensor]:
    """Each leaf that `root` depends on, followed by its gradient."""

# csrc/python/program.c
class Program:
    @property
    def arena_bytes(self) -> int: ...
    def run(self, times: int = 1, /) -> None: ...

def record(function: Callable[[], _T], /) -> tuple[Program, _T]: ...
def measure(function: Callable[[], object], /) -> int: ...
def is_recording() -> bool: ...

# csrc/python/device.c
def describe_device(index: int, /) -> tuple[str, str, str, int, str] | None: ...
def open_device(name: str | None, /) -> tuple[str, bool, bool, bool, str]: ...
def device_details(index: int, /) -> bytes: ...
def largest_operand(device: str | None, /) -> int: ...
def gpu_absence() -> str: ...
def synchronize(device: str | None, /) -> None: ...
def set_profiling(on: bool, /) -> bool: ...
def take_profile() -> list[tuple[str, str, int, float, float, float]]: ...

# csrc/python/gpt.c
_GPT = tuple[int, int, int, int, str, bool, bool, bool, float, float, str, str]
_Named = tuple[tuple[str, Tensor], ...]

def gpt_blocks(gpt: _GPT, tensors: _Named, ids: Tensor, /) -> Tensor: ...
def gpt_embed(gpt: _GPT, tensors: _Named, ids: Tensor, /) -> Tensor: ...
def gpt_block(gpt: _GPT, tensors: _Named, x: Tensor, index: int, /) -> list[Tensor]: ...
def gpt_features(gpt: _GPT, tensors: _Named, x: Tensor, /) -> Tensor: ...
def gpt_logits(gpt: _GPT, tensors: _Named, x: Tensor, /) -> Tensor: ...
def gpt_loss(
    gpt: _GPT, tensors: _Named, x: Tensor, targets: Tensor, smoothing: float, /
) -> Tensor: ...
def optimizer_step(
    tensors: tuple[tuple[Tensor, Tensor, Tensor, Tensor | None, bool], ...],  # w, g, m, v, decay
    settings: Tensor,
    state: Tensor,
    compute: str,
    /,
) -> None: ...
def sample(
    logits: Tensor,
    samplers: Tensor,
    seen: Tensor,
    positions: Tensor,
    tokens: Tensor,
    history: Tensor,
    /,
) -> None: ...

# csrc/python/windows.c
_PerAxis: TypeAlias = int | tuple[int, ...] | list[int]

def filter(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: _PerAxis,
    padding: _PerAxis,
    dilation: _PerAxis,
    groups: int,
    same_padding: bool,
    /,
) -> Tensor: ...
def filter_transposed(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: _PerAxis,
    padding: _PerAxis,
    dilation: _PerAxis,
    groups: int,
    output_padding: _PerAxis,
    /,
) -> Tensor: ...
def max_pool(
    rank: int,
    x: Tensor,
    taps: _PerAxis,
    stride: _PerAxis | None,
    padding: _PerAxis,
    dilation: _PerAxis,
    ceil_mode: bool,
    with_indices: bool,
    /,
) -> list[Tensor]: ...
def mean_pool(
    rank: int,
    x: Tensor,
    taps: _PerAxis,
    stride: _PerAxis | None,
    padding: _PerAxis,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int,
    /,
) -> Tensor: ...

# csrc/python/conv.c
def pack_conv(
    device: str | None,
    dtype: str,
    skip_channels: int,
    upsample: bool,
    pool: bool,
    layers: tuple[tuple[NDArray[np.float32], NDArray[np.float32]], ...],  # weight, bias
    /,
) -> object: ...
def conv(stage: object, x: Tensor, skip: Tensor | None, /) -> Tensor: ...

# csrc/python/image.c
class Image: ...

_Image = Image | Tensor
_Coding = tuple[str, Tensor | float, Tensor | float]  # curve, scale, encoded

def image(array: NDArray[Any], device: str, upload: bool, /) -> Image:
    """On the CPU it is the array itself. Elsewhere it has the array's strides."""

def download_image(image: Image, array: NDArray[Any], /) -> None: ...
def exposure(color: _Image, /) -> Tensor: ...
def looks_encoded(normal: _Image, /) -> Tensor: ...
def from_images(out: Tensor, coding: _Coding, /, *images: _Image) -> None:
    """The curve "clear" reads the first image's alpha."""

def to_image(
    out: _Image,
    coding: _Coding,
    result: Tensor,
    clear: Tensor | None,
    source: _Image,
    top: int,
    left: int,
    /,
) -> None: ...

# csrc/python/unet.c
def unet_load(file: bytes, device: str, dtype: str, /) -> tuple[object, int, bool, int]:
    """The network, how many images it reads, whether it is the large one, and its bytes."""

def unet_forward(unet: object, x: Tensor, /) -> Tensor: ...

# csrc/python/tokenizer.c
def text_alphabet(text: str, /) -> str: ...
def encode_units(text: str, table: NDArray[np.int32], /) -> NDArray[np.int32]: ...
def bpe_new(
    alphabet: str, symbols: NDArray[np.int32], unknown: int, merges: NDArray[np.int32], /
) -> object: ...
def bpe_encode(bpe: object, text: str, separators: str, /) -> NDArray[np.int32]: ...
def processor_count() -> int: ...
def words_new() -> object: ...
def words_count(words: object, text: str, separators: str, /) -> None: ...
def bpe_train(words: object, alphabet: str, merge_count: int, /) -> NDArray[np.int32]: ...
