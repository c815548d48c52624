"""The character and BPE tokenisers in Hugging Face's format, for exported models."""

import re
from typing import Any

from ..errors import warn
from ..tokenizers.bpe import SEPARATING_SPACES, BPETokenizer
from ..tokenizers.genai import GenaiTokenizer
from .json_limits import encode_json

_SEPARATOR = rf"\p{{P}}\p{{S}}{SEPARATING_SPACES}"
_WORD = rf"([{_SEPARATOR}])\1*|[^{_SEPARATOR}](?:[^{_SEPARATOR} ]| (?= ))*"
_CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "<|{{ m.role }}_start|>{{ m.content }}<|{{ m.role }}_end|>{% endfor %}"
    "{{ '<|assistant_start|>' if add_generation_prompt else eos_token }}"
)


def translated_members(tokenizer: GenaiTokenizer) -> dict[str, bytes]:
    """Files that give `transformers` the same ids, or none and a warning if no files could."""
    if obstacle := _obstacle(tokenizer):
        warn(UserWarning(f"tokenizer.json is not written, as the tokeniser {obstacle}"))
        return {}
    # That format needs a name for each id, and the unknown and spare ones have none.
    names = [token or f"<|unused_{i}|>" for i, token in enumerate(tokenizer.vocab)]
    names[tokenizer.unknown_id] = tokenizer.vocab[tokenizer.unknown_id] or "<|unknown|>"
    named = {"bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
    objects = {
        "tokenizer.json": _definition(tokenizer, names),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "chat_template": _CHAT_TEMPLATE if tokenizer.can_chat else None,
            **{key: names[i] for key, i in named.items() if i is not None},
        },
        "generation_config.json": {"eos_token_id": sorted(tokenizer.stop_ids) or None},
    }
    return {name: encode_json(name, value) for name, value in objects.items()}


def _obstacle(tokenizer: GenaiTokenizer) -> str | None:
    if not isinstance(tokenizer, BPETokenizer):
        beyond = re.search("[\ud800-\udfff\U00010000-\U0010ffff]", "".join(tokenizer.vocab))
        return "encodes characters such as emoji in two halves" if beyond else None
    # That library always applies the earliest merge that fits, even one whose turn has passed.
    vocab = set(tokenizer.vocab)
    made = {token for token in vocab if len(token) == 1}
    for left, right in tokenizer.merges:
        if not made >= {left, right} or left + right in made or left + right not in vocab:
            return f"has a merge, {left!r} + {right!r}, that would act differently there"
        made.add(left + right)
    return None


def _definition(tokenizer: GenaiTokenizer, names: list[str]) -> dict[str, Any]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    specials = [{"id": i, "content": names[i], "special": True} for i in tokenizer.special_ids]
    bos = tokenizer.bos_id
    return {
        "version": "1.0",
        "added_tokens": [token | flags for token in specials],
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"Regex": _WORD},
            "behavior": "Isolated",
            "invert": False,
        },
        "model": {
            "type": "BPE",
            "vocab": {name: i for i, name in enumerate(names)},
            "merges": tokenizer.merges if isinstance(tokenizer, BPETokenizer) else [],
            "unk_token": names[tokenizer.unknown_id],
        },
        "post_processor": None if bos is None else _prepend(names[bos], bos),
        "decoder": {"type": "Fuse"},
    }


def _prepend(name: str, token: int) -> dict[str, Any]:
    start = {"SpecialToken": {"id": name, "type_id": 0}}
    first, second = ({"Sequence": {"id": text, "type_id": 0}} for text in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, start, second],
        "special_tokens": {name: {"id": name, "ids": [token], "tokens": [name]}},
    }
