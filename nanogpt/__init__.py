"""Train and run small GPTs, and denoise renders, on any GPU or the CPU."""

from .autograd import no_grad as no_grad
from .compiler import compile as compile
from .custom import custom_gradient as custom_gradient
from .device import Device as Device
from .device import devices as devices
from .device import synchronize as synchronize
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
lazy from . import denoising as denoising
lazy from . import fft as fft
lazy from . import files as files
lazy from . import image as image
lazy from . import linalg as linalg
lazy from . import nn as nn
lazy from . import optim as optim
lazy from . import random as random
lazy from .config import GPTConfig as GPTConfig
lazy from .data import Documents as Documents
lazy from .denoising import Tile as Tile
lazy from .denoising import UNet as UNet
lazy from .denoising import denoise as denoise
lazy from .display import before_after as before_after
lazy from .generation import Beam as Beam
lazy from .generation import Chat as Chat
lazy from .generation import Generation as Generation
lazy from .generation import Generator as Generator
lazy from .generation import Request as Request
lazy from .generation import Token as Token
lazy from .history import History as History
lazy from .history import LogEntry as LogEntry
lazy from .memory import estimate_memory as estimate_memory
lazy from .model import GPT as GPT
lazy from .model import load as load
lazy from .tokenizers import BPETokenizer as BPETokenizer
lazy from .tokenizers import CharTokenizer as CharTokenizer
lazy from .tokenizers import HubTokenizer as HubTokenizer
lazy from .tokenizers import Tokenizer as Tokenizer
lazy from .training import Job as Job
lazy from .training import Schedule as Schedule
lazy from .training import Trainer as Trainer
lazy from .training import finetune as finetune
lazy from .training import train as train

__version__ = "0.1.0"
