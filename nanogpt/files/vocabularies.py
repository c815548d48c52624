"""Tokenisers to and from their files."""

from collections.abc import Mapping
from typing import Any

from ..errors import FormatError, warn
from ..tokenizers import BPETokenizer, CharTokenizer, HubTokenizer, Tokenizer
from .json_limits import encode_json
from .members import Members, blame

GENAI_FILE = "tokeniser.json"


def read_tokenizer(members: Members, settings: Mapping[str, Any]) -> Tokenizer | None:
    """The model's tokeniser, if it has one. `settings` is its config.json."""
    if GENAI_FILE in members:
        state = members.json(GENAI_FILE)
        with blame(GENAI_FILE):
            return _genai_tokenizer(state)
    if "tokenizer.json" in members:
        return _hub_tokenizer(members, settings)
    if "tokenizer_config.json" in members:
        warn(UserWarning("the model loads without its tokeniser, which is not a tokenizer.json"))
    return None


def _genai_tokenizer(state: Mapping[str, Any]) -> Tokenizer | None:
    kind, vocab = state.get("type", "char"), state.get("vocab")
    if kind not in ("char", "bpe"):
        raise FormatError(f"type must be 'char' or 'bpe', not {kind!r}")
    if not isinstance(vocab, list):
        raise FormatError("vocab must be a list of strings")
    if not vocab:  # never trained
        return None
    tokenizer = (
        BPETokenizer(vocab, state.get("merges", ())) if kind == "bpe" else CharTokenizer(vocab)
    )
    tokenizer.labels = {key: state[key] for key in ("id", "datasetID") if key in state}
    return tokenizer


def _hub_tokenizer(members: Members, model: Mapping[str, Any]) -> HubTokenizer:
    settings = {
        **members.json("special_tokens_map.json", optional=True),
        **members.json("tokenizer_config.json", optional=True),
    }
    if "chat_template.jinja" in members:
        settings["chat_template"] = members.text("chat_template.jinja")
    if model.get("model_type") == "gpt2":  # transformers has these in code, not in a file
        settings = {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", **settings}
    generation = members.json("generation_config.json", optional=True)
    stops = generation.get("eos_token_id", model.get("eos_token_id"))
    stop_ids = [i for i in (stops if isinstance(stops, list) else [stops]) if isinstance(i, int)]
    return HubTokenizer(members.text("tokenizer.json"), settings, stop_ids)


def tokenizer_members(tokenizer: Tokenizer | None) -> dict[str, bytes]:
    if tokenizer is None:
        return {}
    if isinstance(tokenizer, HubTokenizer):
        objects = {
            "tokenizer_config.json": tokenizer.settings,
            "generation_config.json": {"eos_token_id": sorted(tokenizer.stop_ids) or None},
        }
        members = {name: encode_json(name, value) for name, value in objects.items()}
        return {"tokenizer.json": tokenizer.definition.encode(), **members}
    if isinstance(tokenizer, BPETokenizer):
        state = {"type": "bpe", "vocab": tokenizer.vocab, "merges": tokenizer.merges}
    elif isinstance(tokenizer, CharTokenizer):
        state = {"type": "char", "vocab": tokenizer.vocab, "merges": ()}
    else:
        raise TypeError(f"a tokeniser of the class {type(tokenizer).__name__} cannot be saved")
    return {GENAI_FILE: encode_json(GENAI_FILE, {**state, **tokenizer.labels})}
