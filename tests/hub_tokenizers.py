"""Small tokenisers in the form that Hugging Face's repositories have."""

import json

from nanogpt.tokenizers import HubTokenizer

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
INSTRUCTIONS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'system' %}"
    "{{ raise_exception('no system messages') }}{% elif m.role == 'user' %}"
    "[INST]{{ m.content | trim }}[/INST]{% else %}{{ m.content | trim }}{{ eos_token }}"
    "{% endif %}{% endfor %}"
)


def definition(specials, alphabet, merges, model=(), **parts):
    """A BPE tokenizer.json. `merges` has pairs like "t+h"."""
    pairs = [merge.split("+") for merge in merges.split()]
    vocab = {token: i for i, token in enumerate([*specials, *alphabet, *map("".join, pairs)])}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": vocab[name], "content": name, "special": True, **flags} for name in specials]
    model = {"type": "BPE", "vocab": vocab, "merges": pairs, **dict(model)}
    return json.dumps({"version": "1.0", "added_tokens": added, "model": model, **parts})


def byte_level_tokenizer(template=CHATML):
    """In the manner of GPT-2 and SmolLM2, with 280 tokens."""
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    text = definition(
        ["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)]),  # one for each byte
        "a+t h+e Ġ+t Ġt+he Ġ+c Ġc+at Ġ+s Ġs+at o+n Ġ+on Ġ+m Ġm+at T+he o+g Ġ+d Ġd+og .+. Ġ+Ġ ð+Ł "
        "ðŁ+ĺ Ġ+<",
        pre_tokenizer=step,
        decoder=step,
    )
    settings = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "chat_template": template}
    return HubTokenizer(text, settings, stop_ids=[0])


def sentencepiece_tokenizer(byte_fallback=True, unknown="<unk>", prepend="first"):
    """In the manner of Llama 2: a space before the text, <s> before that, and tokens for bytes."""
    start = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    text = definition(
        ["<unk>", "<s>", "</s>"],
        [*(f"<0x{i:02X}>" for i in range(256)), *"▁thecaTsom<>/"],
        "▁+t h+e ▁t+he a+t ▁+▁",
        {"byte_fallback": byte_fallback, "unk_token": unknown},
        pre_tokenizer={
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": prepend,
            "split": prepend == "always",
        },
        post_processor={
            "type": "TemplateProcessing",
            "single": start,
            "pair": [*start, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        decoder={"type": "Sequence", "decoders": decoders},
        truncation={"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
    )
    settings = {"bos_token": {"content": "<s>"}, "eos_token": "</s>"}
    templates = [{"name": "tools", "template": ""}, {"name": "default", "template": INSTRUCTIONS}]
    return HubTokenizer(text, settings | {"chat_template": templates})
