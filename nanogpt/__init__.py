"""Train and run small GPTs, and denoise renders, on any GPU or the CPU."""

from . import fft as fft
from . import image as image
from . import linalg as linalg
from . import nn as nn
from . import optim as optim
from . import random as random
from .autograd import no_grad as no_grad
from .compiler import compile as compile
from .config import GPTConfig as GPTConfig
from .custom import custom_gradient as custom_gradient
from .data import Documents as Documents
from .denoising import Tile as Tile
from .denoising import UNet as UNet
from .denoising import denoise as denoise
from .device import Device as Device
from .device import devices as devices
from .device import synchronize as synchronize
from .display import before_after as before_after
from .dtypes import bfloat16 as bfloat16
from .dtypes import bool as bool
from .dtypes import complex64 as complex64
from .dtypes import float16 as float16
from .dtypes import float32 as float32
from .dtypes import int32 as int32
from .dtypes import int64 as int64
from .dtypes import uint8 as uint8
from .errors import CancelledError as CancelledError
from .errors import DeviceError as DeviceError
from .errors import DivergedError as DivergedError
from .errors import DownloadError as DownloadError
from .errors import EncodedNormalWarning as EncodedNormalWarning
from .errors import Error as Error
from .errors import FormatError as FormatError
from .errors import MissingExtraError as MissingExtraError
from .errors import OutOfMemoryError as OutOfMemoryError
from .errors import QueueFullError as QueueFullError
from .errors import UnknownCharacterWarning as UnknownCharacterWarning
from .generation import Beam as Beam
from .generation import Chat as Chat
from .generation import Generation as Generation
from .generation import Generator as Generator
from .generation import Request as Request
from .generation import Token as Token
from .history import History as History
from .history import LogEntry as LogEntry
from .memory import estimate_memory as estimate_memory
from .model import GPT as GPT
from .model import load as load
from .ops.contraction import *
from .ops.creation import *
from .ops.elementwise import *
from .ops.indexing import *
from .ops.manipulation import *
from .ops.padding import *
from .ops.products import *
from .ops.reductions import *
from .ops.running import *
from .ops.sets import *
from .ops.sorting import *
from .ops.types import *
from .ops.types import __array_api_version__ as __array_api_version__
from .ops.types import __array_namespace_info__ as __array_namespace_info__
from .profiler import profile as profile
from .tensor import Tensor as Tensor
from .tensor import asarray as asarray
from .tokenizers import BPETokenizer as BPETokenizer
from .tokenizers import CharTokenizer as CharTokenizer
from .tokenizers import HubTokenizer as HubTokenizer
from .tokenizers import Tokenizer as Tokenizer
from .training import Job as Job
from .training import Schedule as Schedule
from .training import Trainer as Trainer
from .training import finetune as finetune
from .training import train as train

__version__ = "0.1.0"
