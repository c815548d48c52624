"""Train and run small GPTs, and denoise renders, on any GPU or the CPU."""

from . import nn
from .autograd import no_grad
from .compiler import compile
from .config import GPTConfig
from .data import Documents
from .denoising import Tile, UNet, denoise
from .device import Device, devices, synchronize
from .display import before_after
from .dtypes import bfloat16, float16, float32, int32
from .errors import (
    CancelledError,
    DeviceError,
    DivergedError,
    DownloadError,
    EncodedNormalWarning,
    Error,
    FormatError,
    MissingExtraError,
    OutOfMemoryError,
    QueueFullError,
    UnknownCharacterWarning,
)
from .generation import Beam, Chat, Generation, Generator, Request, Token
from .history import History, LogEntry
from .memory import estimate_memory
from .model import GPT, load
from .ops import (
    broadcast_to,
    exp,
    from_dlpack,
    full,
    log,
    matmul,
    max,
    maximum,
    mean,
    ones,
    permute_dims,
    reshape,
    sqrt,
    sum,
    zeros,
)
from .profiler import profile
from .tensor import Tensor, asarray
from .tokenizers import BPETokenizer, CharTokenizer, HubTokenizer, Tokenizer
from .training import Job, Schedule, Trainer, finetune, train

__all__ = [
    "GPT",
    "BPETokenizer",
    "Beam",
    "CancelledError",
    "CharTokenizer",
    "Chat",
    "Device",
    "DeviceError",
    "DivergedError",
    "Documents",
    "DownloadError",
    "EncodedNormalWarning",
    "Error",
    "FormatError",
    "GPTConfig",
    "Generation",
    "Generator",
    "History",
    "HubTokenizer",
    "Job",
    "LogEntry",
    "MissingExtraError",
    "OutOfMemoryError",
    "QueueFullError",
    "Request",
    "Schedule",
    "Tensor",
    "Tile",
    "Token",
    "Tokenizer",
    "Trainer",
    "UNet",
    "UnknownCharacterWarning",
    "asarray",
    "before_after",
    "bfloat16",
    "broadcast_to",
    "compile",
    "denoise",
    "devices",
    "estimate_memory",
    "exp",
    "finetune",
    "float16",
    "float32",
    "from_dlpack",
    "full",
    "int32",
    "load",
    "log",
    "matmul",
    "max",
    "maximum",
    "mean",
    "nn",
    "no_grad",
    "ones",
    "permute_dims",
    "profile",
    "reshape",
    "sqrt",
    "sum",
    "synchronize",
    "train",
    "zeros",
]
