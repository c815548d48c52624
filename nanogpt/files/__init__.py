"""Model files: reading and writing them as NumPy arrays, with no device involved."""

from .adapters import read_adapter, write_adapter
from .atomic import atomic_write, check_writable
from .export import export_model
from .globs import select_tensors
from .model_file import Adapter, ModelFile
from .read import read_model
from .tensors import decode_tensors, encode_tensors
from .write import write_model

__all__ = [
    "Adapter",
    "ModelFile",
    "atomic_write",
    "check_writable",
    "decode_tensors",
    "encode_tensors",
    "export_model",
    "read_adapter",
    "read_model",
    "select_tensors",
    "write_adapter",
    "write_model",
]
