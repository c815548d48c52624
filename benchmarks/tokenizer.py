"""BPE training and encoding beside Hugging Face `tokenizers`, which gets every core."""

import functools
import itertools
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from common import Benchmark, Row, Settings, seconds_per_call

import nanogpt as ng

CHARACTERS = 20_000_000
VOCAB_SIZE = 2000


@functools.cache
def _documents() -> list[str]:
    """Real text that needs no download: the standard library, repeated only if it is too short."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    documents, wanted = [], CHARACTERS
    for path in itertools.cycle(path for path in paths if "site-packages" not in path.parts):
        documents.append(path.read_text("utf-8", "replace")[:wanted])
        wanted -= len(documents[-1])
        if not wanted:
            break
    return documents


def _train_ours() -> ng.BPETokenizer:
    return ng.BPETokenizer.train(_documents(), VOCAB_SIZE)


def _train_peer() -> Any:
    """Its pre-tokeniser drops white space, which leaves it less to do than us."""
    import tokenizers

    peer = tokenizers.Tokenizer(tokenizers.models.BPE())
    peer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=VOCAB_SIZE, show_progress=False)
    peer.train_from_iterator(_documents(), trainer)
    return peer


def _row(
    work: str, settings: Settings, ours: Callable[[], object], peer: Callable[[], object]
) -> Row:
    seconds = seconds_per_call(peer, settings) if settings.has_peer("tokenizers") else None
    return Row(work, "s", seconds_per_call(ours, settings), "tokenizers", seconds)


def train(settings: Settings) -> Iterator[Row]:
    yield _row("BPE to 2,000 tokens, 20 MB", settings, _train_ours, _train_peer)


def encode(settings: Settings) -> Iterator[Row]:
    ours, peer = _train_ours(), functools.cache(_train_peer)
    text = "".join(_documents())
    row = _row(
        "BPE encoding, 20 MB, one text",
        settings,
        lambda: ours.encode_array(text),
        lambda: peer().encode_batch_fast(_documents()),  # one text would give it only one core
    )
    yield row
    seconds = seconds_per_call(lambda: list(map(ours.encode_array, _documents())), settings)
    yield row._replace(work="BPE encoding, 20 MB, file by file", ours=seconds)


BENCHMARKS: dict[str, Benchmark] = {"tokenizer/train": train, "tokenizer/encode": encode}
