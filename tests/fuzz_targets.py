"""What tools/fuzz.py drives. Each target makes a file out of any bytes, opens it and uses what it
holds. It may raise only ng.Error, and a file that opens must also work."""

import contextlib
import copy
import functools
import json
import struct
import tempfile
import warnings
from pathlib import Path

import numpy as np
from model_files import TEXT, random_adapter, random_model, rezip, unzip
from unet_formulas import random_network, tza_bytes

import nanogpt as ng
from nanogpt.files import export_model, read_model, write_model
from nanogpt.files.members import Members
from nanogpt.files.vocabularies import read_tokenizer, tokenizer_members
from nanogpt.tokenizers.genai import SPECIALS

SHAPE = {"vocab_size": 48, "block_size": 4, "n_layer": 1, "n_head": 2, "n_embd": 4}
UNEDITED = (
    "tokeniser.json",
    "training_log.json",
)  # one is a target, the other never read
TZA_START = 40  # bytes of a header and a note
ODD_VALUES = [
    *(None, True, False, 0, -1, 0.5, 1e-46, 1e39, 1e400, float("nan"), 10**400),
    *(2**20, 2**24 - 1, 2**31, 2**32, 2**63, 2**64),
    *("", "*", "\ud800", "\x1b[2J", "gpt2", "llama", "genai-v1", "nanogpt", "muon", "int8", "bf16"),
    *([], [[]], [None], ["a"], [0, 0], {}, {"a": {}}, {"rank": 1}),
]
OPTIONAL_KEYS = [
    *("loraName", "loraConfig", "windowSize", "useRope", "reference", "phase", "mode", "name"),
    *("meta", "n_inner", "head_dim", "rope_scaling", "eos_token_id", "tie_word_embeddings"),
]


class Choices:
    """Reads decisions from the fuzzer's bytes, and zeros once they run out."""

    def __init__(self, data):
        self.rest = data

    def take(self, count):
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def below(self, limit):
        return int.from_bytes(self.take(1 + (limit > 256)), "little") % limit

    def among(self, options):
        return options[self.below(len(options))]

    def text(self):
        return self.take(self.below(24)).decode(errors="surrogateescape")

    def value(self):
        kind = self.below(8)
        if kind == 0:
            return struct.unpack("<f", self.take(4).ljust(4))[0]
        if kind == 1:
            return self.text()
        if kind == 2:
            return [self.among([self.text(), self.below(9)]) for _ in range(self.below(4))]
        return self.below(70) if kind == 3 else copy.deepcopy(self.among(ODD_VALUES))


def places(value):
    """Every (container, key) in some JSON."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def edited(members, choices):
    """The members, with values of their JSON replaced, removed, added and copied."""
    names = [n for n in members if n.endswith(".json") and n not in UNEDITED]
    documents = {name: json.loads(members[name]) for name in names}
    while choices.rest:
        document = documents[choices.among(names)]
        spots, action = list(places(document)), choices.below(8)
        if action == 0 or not spots:
            document[choices.among(OPTIONAL_KEYS)] = choices.value()
            continue
        container, key = choices.among(spots)
        if action == 1:
            del container[key]
        elif action == 2:
            source, other = choices.among(spots)
            container[key] = copy.deepcopy(source[other])
        else:
            container[key] = choices.value()
    return members | {name: json.dumps(document) for name, document in documents.items()}


@functools.cache
def scratch():
    return tempfile.TemporaryDirectory()


@functools.cache
def model_forms():
    """The members of a tiny model in each form that has a configuration of its own."""
    path, forms = Path(scratch().name, "model.zip"), []
    for arch in ("genai-v1", "genai-v2", "gpt2", "llama"):
        file = random_model(arch, **SHAPE)
        if arch in ("gpt2", "llama"):
            export_model(path.with_name(arch), random_model(arch, None, **SHAPE))
            forms.append({p.name: p.read_bytes() for p in path.with_name(arch).iterdir()})
        file.adapters, file.attached = {"a": random_adapter(file)}, "a"
        write_model(path, file)
        forms.append(unzip(path))
    file = random_model("genai-v1", rope=False, **SHAPE)
    config = {"vocabSize": 48, "blockSize": 4, "nLayer": 1, "nHead": 2, "nEmbed": 4}
    specs = {name: [{"shape": t.shape}] for name, t in file.tensors.items()}
    forms.append({f"{name}.bin": t.tobytes() for name, t in file.tensors.items()})
    forms[-1]["manifest.json"] = json.dumps({"config": config, "weightSpec": specs})
    trainer = ng.Trainer(ng.GPT(ng.GPTConfig(**SHAPE), device="cpu"), batch_size=2)
    trainer.fit(np.arange(480) % 48, steps=1, keep_best=True, progress=False)
    trainer.save(path)
    checkpoint = unzip(path)
    browsers = {name: data for name, data in checkpoint.items() if name != "training_run.json"}
    return [*forms, checkpoint, browsers]


def config(data):
    choices = Choices(data)
    members = edited(choices.among(model_forms()), choices)
    with contextlib.suppress(ng.Error):
        if "optimizer.safetensors" in members:
            trainer = ng.Trainer.load(rezip(members), device="cpu")
            trainer.step([[1], [2]], [[2], [3]])
            trainer.save(Path(scratch().name, "again.zip"))
            return
        model = ng.load(rezip(members), device="cpu")
        model([[0]])
        model._repr_html_().encode()
        model.save(Path(scratch().name, "again.zip"))
        again = read_model(Path(scratch().name, "again.zip"))
        assert again.config.tensor_shapes() == model.config.tensor_shapes()


def merged(tokenizer, word):
    """One pass over a word for each merge."""
    parts = list(word)
    for left, right in tokenizer.merges:
        i = 0
        while i + 1 < len(parts):
            if parts[i] == left and parts[i + 1] == right:
                parts[i : i + 2] = [left + right]
            i += 1
    ids = {token: i for i, token in enumerate(tokenizer.vocab)}
    return [ids.get(part, tokenizer.unknown_id) for part in parts]


def tokenizer(data):
    choices = Choices(data)
    kind, strings = choices.among(["bpe", "char"]), [*"abc .😀\ud83d\ude00", *SPECIALS]
    vocab, merges = [], []
    for _ in range(choices.below(40)):
        action = choices.below(16)
        if action < 7:
            vocab.append(choices.among(strings))
        elif action < 13:
            merges.append([choices.among(strings), choices.among(strings)])
            strings.append("".join(merges[-1])[:64])
        elif action < 15:
            strings.append(choices.text())
        else:
            choices.among([vocab, merges]).append(choices.value())
    state = {"type": kind, "vocab": vocab, "merges": merges}
    if choices.below(16) == 15:
        state[choices.among([*state, "id", "datasetID"])] = choices.value()
    files = {"tokeniser.json": json.dumps(state).encode()}
    try:
        ours = read_tokenizer(Members(files, lambda name, _: files[name]), {})
    except ng.Error:
        return
    if ours is None:
        return
    text = "".join(choices.among(strings) for _ in range(choices.below(30))) + choices.text()
    ids, decoder = ours.encode(text), ours.decoder()
    assert "".join(map(decoder.push, ids)) + decoder.flush() == ours.decode(ids)
    ours.decode_conversation([*ids, *range(ours.vocab_size)])
    if ours.can_chat:
        ours.encode_conversation([{"role": "assistant", "content": text}])
    if isinstance(ours, ng.BPETokenizer):
        word = "".join(c for c in text if c in "abc")
        assert ours.encode(word) == merged(ours, word)
    files = tokenizer_members(ours)
    again = read_tokenizer(Members(files, lambda name, _: files[name]), {})
    assert again.vocab == ours.vocab
    assert again.encode(text) == ids or kind == "char"  # whose <pad> becomes the unknown token
    if text:
        learned = ng.BPETokenizer.train(text, 10 + len(set(text)) + choices.below(30))
        assert "".join(learned.vocab[i] for i in learned.encode(text)) == text


@functools.cache
def tza_weights():
    """Tensors may share their data, so the fuzzer needs to vary only the header and the table."""
    return np.random.default_rng(0).normal(0, 0.1, 1 << 15).astype(np.float16).tobytes()


def tza(data):
    with contextlib.suppress(ng.Error):
        ng.UNet(data, device="cpu")
    with contextlib.suppress(ng.Error):
        unet = ng.UNet(data[:TZA_START] + tza_weights() + data[TZA_START:], device="cpu")
        image = np.full((3, 5, 3), -0.5, np.float32)
        # A note in the file may say that the network is for other images, or another range.
        with contextlib.suppress(ValueError):
            assert unet.denoise(*[image] * unet._network.image_count).shape == image.shape
            unet.save(Path(scratch().name, "again.tza"))


def tza_seed(images, large, note):
    tensors = random_network(images, large)
    file = tza_bytes(tensors)
    table = file[12 + sum(t.nbytes for t in tensors.values()) :]
    header = file[:4] + struct.pack("<Q", TZA_START + len(tza_weights())) + note
    return header.ljust(TZA_START, b"\0") + table


def seeds(target):
    """Inputs that get far into a target."""
    if target is tza:
        return [tza_seed(1, False, b"nanogpt:hdr"), tza_seed(3, True, b"")]
    if target is config:
        return [bytes([i]) for i in range(len(model_forms()))]
    return [bytes([kind, 12]) + TEXT.encode() for kind in (0, 1)]


def run(target, data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        target(data)


TARGETS = {"config": config, "tokenizer": tokenizer, "tza": tza}
