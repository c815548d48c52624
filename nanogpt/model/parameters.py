"""A model's parameters and adapters, and the tensors that each use of them needs."""

import enum
import functools
import os
import threading
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from ..autograd import no_grad
from ..config import GPTConfig
from ..device import choose_precision, open_device
from ..errors import DeviceError, Error
from ..files import Adapter, read_adapter, write_adapter
from ..memory import check_model_fits
from ..nn.attending import rope_turns
from ..tensor import Tensor, asarray
from . import int8, weights
from .lora import Lora, new_adapter


class Attached(enum.Enum):
    """The default for `adapter=`: whichever is attached to the model."""

    ADAPTER = enum.auto()


class Parameters:
    """The part of GPT that owns tensors."""

    def __init__(
        self,
        config: GPTConfig,
        values: Iterable[tuple[str, NDArray[Any]]],
        device: str | None,
        precision: str,
    ) -> None:
        self._abilities = open_device(device)
        self._dtypes = choose_precision(self._abilities, precision)
        self.config, self.device, self.precision = config, self._abilities.id, precision
        check_model_fits(config, self.device)
        self.quantization: str | None = None
        self._base = {name: weights.place(name, array, self.device) for name, array in values}
        self._scales: dict[str, Tensor] = {}
        self._constants: dict[str, Tensor] = {}
        if config.rotary:
            turns = rope_turns(config.head_size, config.rope_base)
            self._constants["rope_turns"] = asarray(turns, device=self.device).copy()
        self._adapters: dict[str, Lora] = {}
        self._attached: str | None = None
        self._narrowed = weights.Derived()
        self._lock = threading.RLock()
        self._choose_trainable()

    def parameters(self) -> dict[str, Tensor]:
        """The model's own tensors by name, followed by those of the attached adapter.

        Those with `requires_grad` are the ones that a Trainer updates.
        """
        if self._attached is None:
            return dict(self._base)
        return {**self._base, **self._adapters[self._attached].parameters(self._attached)}

    def quantize(self, kind: str) -> None:
        """Stores the matrices as "int8" or "fp16" from now on, for faster generation.

        The exact values are lost, and from then on only adapters can be trained.
        """
        if kind not in ("int8", "fp16"):
            raise ValueError(f"kind must be 'int8' or 'fp16', not {kind!r}")
        if not self._abilities.half_storage:
            raise DeviceError(f"{self.device} has no 16-bit storage, which {kind} weights need")
        with self._lock, no_grad():
            base, scales = dict(self._base), {}
            for name, t in self._base.items():
                if not weights.is_matrix(name, t.shape):
                    continue
                exact = self._widened(name)
                if kind == "fp16" or weights.as_rows(name, t).shape[1] % int8.QUANT_MULTIPLE:
                    base[name] = exact.astype("float16")
                else:
                    gain = base.get("final_rms_norm") if name == self.config.output_name else None
                    base[name], scales[name] = int8.quantize(name, exact, gain)
            self._base, self._scales, self.quantization = base, scales, kind
            self._narrowed = weights.Derived()
            for lora in self._adapters.values():
                lora.merged = weights.Derived()
            self._choose_trainable()

    @property
    def attached_lora(self) -> str | None:
        return self._attached

    def list_loras(self) -> list[str]:
        return list(self._adapters)

    def create_lora(
        self,
        name: str,
        rank: int = 8,
        alpha: float = 16,
        variables: str | Iterable[str] = ("*cAttn", "*cProj"),
        *,
        seed: int = 0,
    ) -> None:
        """Adds an adapter for the matrices that the globs in `variables` match."""
        self._add_lora(name, new_adapter(self.config, rank, alpha, variables, seed))

    def attach_lora(self, name: str) -> None:
        """Uses this adapter from now on, and makes it the only thing that trains."""
        self._lora(name)
        self._attached = name
        self._choose_trainable()

    def detach_lora(self) -> None:
        self._attached = None
        self._choose_trainable()

    def rename_lora(self, name: str, new_name: str) -> None:
        self._lora(name)
        self._check_new_name(new_name)
        self._adapters = {new_name if k == name else k: v for k, v in self._adapters.items()}
        if self._attached == name:
            self._attached = new_name

    def delete_lora(self, name: str) -> None:
        self._lora(name)
        if self._attached == name:
            self.detach_lora()
        del self._adapters[name]

    def merge_lora(self, name: str) -> None:
        """Adds an adapter into the model's own weights, and deletes it."""
        lora = self._lora(name)
        if self.quantization:
            raise Error("an adapter cannot be merged into quantised weights; merge it first")
        with self._lock, no_grad():
            for key in lora.pairs:
                self._base[key][...] = lora.apply(key, self._base[key])
        self.delete_lora(name)

    def save_lora(self, name: str, path: str | os.PathLike[str]) -> None:
        """Saves one adapter without the model."""
        with self._lock:
            write_adapter(path, name, self._lora(name).to_host())

    def load_lora(
        self, source: str | os.PathLike[str], name: str | None = None, *, rename: str | None = None
    ) -> str:
        """Adds an adapter from its own file or a model's, and returns its name.

        Args:
            name: Which of the file's adapters, if it has several.
            rename: The name to give it here.
        """
        name, adapter = read_adapter(source, name)
        adapter.check(self.config, name)
        self._add_lora(rename or name, adapter)
        return rename or name

    def _add_lora(self, name: str, adapter: Adapter) -> None:
        self._check_new_name(name)
        self._adapters[name] = Lora(adapter, self.device)

    def _check_new_name(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"an adapter's name must be a non-empty str, not {name!r}")
        if name in self._adapters:
            raise ValueError(f"there is already an adapter called {name!r}")

    def _lora(self, name: str) -> Lora:
        if name not in self._adapters:
            raise ValueError(f"there is no adapter {name!r}; the model has {self.list_loras()}")
        return self._adapters[name]

    def _chosen_lora(self, adapter: str | Attached | None) -> Lora | None:
        name = self._attached if isinstance(adapter, Attached) else adapter
        return None if name is None else self._lora(name)

    def _trained_size(self) -> int:
        return sum(t.size for t in self.parameters().values() if t.requires_grad)

    def _choose_trainable(self) -> None:
        for t in self._base.values():
            t.requires_grad = self._attached is None and not self.quantization
        for name, lora in self._adapters.items():
            for t in lora.parameters(name).values():
                t.requires_grad = name == self._attached

    def _widened(self, name: str, lora: Lora | None = None) -> Tensor:
        weight = int8.widen(name, self._base[name], self._scales.get(name))
        return lora.apply(name, weight) if lora and name in lora.pairs else weight

    def _unadapted(self, lora: Lora | None) -> dict[str, Tensor]:
        adapted = lora.pairs if lora else {}
        scales = {f"{name}_scales": t for name, t in self._scales.items() if name not in adapted}
        return {**self._base, **scales, **self._constants}

    def _exact_tensors(self) -> dict[str, Tensor]:
        """For a pass with gradients."""
        lora = self._chosen_lora(Attached.ADAPTER)
        tensors = self._unadapted(lora)
        if lora:
            for name in lora.pairs:
                layer = weights.is_layer(name, tensors[name].shape)
                dtype = self._dtypes.training if layer else "float32"
                tensors[name] = lora.apply(name, self._widened(name), dtype)
        return tensors

    def _generation_tensors(self, adapter: str | Attached | None) -> dict[str, Tensor]:
        """With the adapter merged in, and the matrices in the type that generation reads.

        While the model keeps its structure these are the same tensors, brought up to date.
        """
        with self._lock, no_grad():
            lora = self._chosen_lora(adapter)
            tensors = self._unadapted(lora)
            narrow = "float16" if self.quantization else self._dtypes.weights
            for name, t in self._base.items():
                dtype = narrow if weights.is_matrix(name, t.shape) else "float32"
                compute = functools.partial(self._widened, name, lora)
                if lora and name in lora.pairs:
                    tensors[name] = lora.merged.get(name, [t, *lora.pairs[name]], dtype, compute)
                elif t._dtype_name == "float32" != dtype:
                    tensors[name] = self._narrowed.get(name, [t], dtype, compute)
            return tensors
