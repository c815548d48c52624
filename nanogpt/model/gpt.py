"""The GPT class."""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arguments import integer
from ..autograd import no_grad
from ..config import GPTConfig
from ..display import facts_table
from ..files import ModelFile, export_model, read_model, write_model
from ..files.members import TRAINING_MEMBERS
from ..files.sources import Source
from ..history import History, perplexity_of
from ..ids import checked_ids, ids_on
from ..tensor import Tensor
from ..tokenizers import Tokenizer
from . import scoring, weights
from .network import Network
from .parameters import Attached, Parameters


class GPT(Parameters):
    """A GPT with random weights. `ng.load` opens a saved one.

    Args:
        tokenizer: Needed for everything that takes or gives text.
        device: None for the best one, "cpu", "vulkan" or "vulkan:N".
        precision: "auto", "fp32", "fp16" or "bf16". Parameters and sums are always float32.
        seed: Of the first weights, which are the same on every device.

    Attributes:
        history: The log of its last training run.
        metadata: Your own JSON data, which is saved with it.
    """

    def __init__(
        self,
        config: GPTConfig,
        tokenizer: Tokenizer | None = None,
        device: str | None = None,
        precision: str = "auto",
        seed: int = 0,
    ) -> None:
        if not isinstance(config, GPTConfig):
            raise TypeError(f"config must be a GPTConfig, not {config!r}")
        if not isinstance(tokenizer, Tokenizer | None):
            raise TypeError(f"tokenizer must be a Tokenizer or None, not {tokenizer!r}")
        file = ModelFile(config, {}, tokenizer)
        self._start(file, weights.initial_values(config, integer("seed", seed)), device, precision)

    @classmethod
    def _from_file(cls, file: ModelFile, device: str | None, precision: str) -> GPT:
        """Takes the file's tensors one by one, so that there are never two of all of them."""
        model = cls.__new__(cls)
        values = ((name, file.tensors.pop(name)) for name in file.config.tensor_shapes())
        model._start(file, values, device, precision)
        return model

    def _start(
        self,
        file: ModelFile,
        values: Iterable[tuple[str, NDArray[Any]]],
        device: str | None,
        precision: str,
    ) -> None:
        self.tokenizer = file.tokenizer and file.tokenizer.padded(file.config.vocab_size)
        super().__init__(file.config, values, device, precision)
        self.history = History()
        self.metadata: Any = file.meta.get("meta", {})
        self._file = dataclasses.replace(file, tensors={}, adapters={})  # what a save must keep
        for name, adapter in file.adapters.items():
            self._add_lora(name, adapter)
        if file.attached is not None:
            self.attach_lora(file.attached)

    def __repr__(self) -> str:
        c = self.config
        return (
            f"GPT({c.arch}, {c.parameter_count:,} parameters, {c.n_layer} layers, "
            f"{c.n_head} heads, width {c.n_embd}, context {c.block_size}, "
            f"vocabulary {c.vocab_size}, on {self.device})"
        )

    def _repr_html_(self) -> str:
        file = dataclasses.replace(self._file, tokenizer=self.tokenizer, attached=self._attached)
        facts = file.facts({name: lora.rank for name, lora in self._adapters.items()})
        weights = f" with {self.quantization} weights" if self.quantization else ""
        return facts_table(facts | {"device": f"{self.device}, {self.precision}{weights}"})

    def __call__(self, ids: ArrayLike | Tensor) -> Tensor:
        """The float32 logits [batch, length, vocabulary] for ids [batch, length]."""
        network = self._exact_network()
        return network.logits(network.blocks(self._batch(ids)))

    def loss(
        self, ids: ArrayLike | Tensor, targets: ArrayLike | Tensor, *, label_smoothing: float = 0.0
    ) -> Tensor:
        """The mean cross-entropy of the targets [batch, length]; those of -1 do not count."""
        targets = ids_on(self.device, targets, self.config.vocab_size, targets=True)
        network = self._training_network()
        return network.loss(network.blocks(self._batch(ids)), targets, label_smoothing)

    def embed(self, sentences: str | Iterable[str]) -> NDArray[np.float32]:
        """A vector for each sentence: the mean of the final norm's output over its last tokens."""
        if isinstance(sentences, str):
            return np.asarray(self.embed([sentences])[0])
        encoded = [self._require_tokenizer().encode_array(text) for text in sentences]
        for i, ids in enumerate(encoded):
            if not len(ids):
                raise ValueError(f"sentence {i} is empty")
        with no_grad():
            return scoring.embeddings(self._scoring_network(), self.config, self.device, encoded)

    def perplexity(self, text: str | ArrayLike) -> float:
        """exp of the mean loss of a text or of token ids, read in windows of the context length."""
        if isinstance(text, str):
            text = self._require_tokenizer().encode_prompt(text)
        ids = checked_ids(text, self.config.vocab_size)
        if ids.ndim != 1 or len(ids) < 2:
            raise ValueError(f"perplexity needs a row of at least 2 tokens, not shape {ids.shape}")
        with no_grad():
            network = self._exact_network()
        batches = scoring.windows(ids, self.config.block_size, self.device)
        return perplexity_of(scoring.MeanLoss(lambda: network, self.device).over(batches))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        dtype: str = "float32",
        name: str | None = None,
        files: Mapping[str, Any] | None = None,
        reference: str | bool = False,
    ) -> None:
        """Saves the model, its tokeniser and its adapters as a zip. A failed save changes nothing.

        Args:
            dtype: "float16" halves the size.
            name: A name for it, which the browser library shows.
            files: Further members of the zip by name, each written as JSON.
            reference: A URL or Hub id, or True for where the model came from. Only what differs
                from that model is saved.
        """
        if reference is True and self._file.source is None:
            raise ValueError("reference=True needs a model that came from a URL or the Hub")
        base = self._file.source if reference is True else reference or None
        with self._lock:
            file = self._to_file()
            if name is not None:
                file.meta["name"] = name
            file.extras |= {key: json.dumps(value).encode() for key, value in (files or {}).items()}
            write_model(path, file, dtype=dtype, reference=base)

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Writes a folder that `transformers` loads, with the attached adapter merged in."""
        with self._lock:
            export_model(folder, self._to_file())

    def _to_file(self) -> ModelFile:
        """On the CPU its arrays are the weights themselves: hold the lock until it is written."""
        with no_grad():
            meta = {key: value for key, value in self._file.meta.items() if key != "meta"}
            return dataclasses.replace(
                self._file,
                tensors={name: self._widened(name).numpy() for name in self._base},
                tokenizer=self.tokenizer,
                adapters={name: lora.to_host() for name, lora in self._adapters.items()},
                attached=self._attached,
                meta=meta | ({} if self.metadata == {} else {"meta": self.metadata}),
                extras=dict(self._file.extras),
            )

    def _note_training(self, conversations: bool = False) -> None:
        """A loaded optimiser state no longer belongs to the weights once they have changed."""
        for member in TRAINING_MEMBERS:
            self._file.extras.pop(member, None)
        if self._file.meta.get("mode") != "conversational":
            self._file.meta["mode"] = "conversational" if conversations else "completion"

    def _require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise ValueError("this model has no tokenizer, so it takes token ids and not text")
        return self.tokenizer

    def _check_batch_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2 or not shape[0] or not 0 < shape[1] <= self.config.block_size:
            raise ValueError(
                f"ids must have the shape [batch, 1 to {self.config.block_size}], not {shape}"
            )

    def _batch(self, ids: ArrayLike | Tensor) -> Tensor:
        batch = ids_on(self.device, ids, self.config.vocab_size)
        self._check_batch_shape(batch.shape)
        return batch

    def _exact_network(self) -> Network:
        return Network(self.config, self._exact_tensors(), self._dtypes.training)

    def _training_network(self, dropout: float = 0.0, seed: Tensor | None = None) -> Network:
        tensors = self._exact_tensors() | ({} if seed is None else {"dropout_seed": seed})
        dtype = self._dtypes.training
        return Network(self.config, tensors, dtype, dtype, dropout=dropout)

    def _scoring_network(self) -> Network:
        tensors = self._generation_tensors(Attached.ADAPTER)
        return Network(self.config, tensors, self._dtypes.products)


def load(
    source: Source,
    device: str | None = None,
    precision: str = "auto",
    *,
    allow_remote: bool = False,
) -> GPT:
    """Opens a model from a zip or its bytes, a folder, a URL or a Hugging Face repository.

    Args:
        allow_remote: Whether a local file that refers to a base model may fetch it.
    """
    return GPT._from_file(read_model(source, allow_remote=allow_remote), device, precision)


def as_model(model: GPT | Source, device: str | None, precision: str) -> GPT:
    if not isinstance(model, GPT):
        return load(model, device, precision)
    if (device, precision) != (None, "auto"):
        raise ValueError("a GPT keeps its own device and precision; give these to GPT or load")
    return model
