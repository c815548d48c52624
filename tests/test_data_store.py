"""Tokens of large data: the same as those of small data, and cached safely."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from hub_tokenizers import byte_level_tokenizer, sentencepiece_tokenizer

import nanogpt as ng
from nanogpt.data import cache, pieces, sources, survey, tokenize

TEXT = topics["assignment"] + "你好，世界。" * 300 + "😀 end  \n\n"
LINES = [line for line in TEXT.split("\n") if line.strip()] + ["␀ is a mark", "space "]
TALK = [{"role": "user", "content": "the "}, {"role": "assistant", "content": "target list"}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The cache's folder. Here data is large from 1000 characters on."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOGPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "LARGE", 1000)
    monkeypatch.setattr(pieces, "GROUP_CHARACTERS", 1500)
    Path("a.txt").write_text(TEXT, encoding="utf-8")
    return tmp_path / "cache/tokens"


TOKENIZERS = {
    "char": lambda: ng.CharTokenizer.train(TEXT),
    "bpe": lambda: ng.BPETokenizer.train(TEXT, 400),
    "bytes": byte_level_tokenizer,
    "sentencepiece": lambda: sentencepiece_tokenizer(prepend="always"),
}


def store_of(data, tokenizer):
    return tokenize(ng.Documents(data), tokenizer, tokenizer.vocab_size)


def framed(texts, tokenizer):
    ids = (i for t in texts for i in (tokenizer.bos_id, *tokenizer.encode(t), tokenizer.eos_id))
    return [i for i in ids if i is not None]


def entries(folder):
    return {path.name for path in folder.iterdir() if path.is_dir()}


@pytest.mark.filterwarnings("ignore::nanogpt.UnknownCharacterWarning")
@pytest.mark.parametrize("kind", TOKENIZERS)
def test_pieces_and_batches_give_the_ids_of_whole_documents(kind, monkeypatch):
    tokenizer = TOKENIZERS[kind]()
    Path("b.jsonl").write_text("\n".join(map(json.dumps, LINES)))
    Path("c.txt").write_text("x" * 4000)
    files, texts = ["a.txt", "b.jsonl", "c.txt", "a.txt"], [TEXT, *LINES, "x" * 4000, TEXT]
    stores = [store_of(files, tokenizer), store_of(iter(texts), tokenizer)]
    assert all(isinstance(store.tokens.base, np.memmap) for store in stores)
    monkeypatch.setattr(cache, "LARGE", 10**6)
    stores += [store_of(files, tokenizer), store_of(framed(texts, tokenizer), tokenizer)]
    for store in stores:
        assert store.tokens.tolist() == framed(texts, tokenizer)
        assert store.fingerprint == stores[0].fingerprint
    assert stores[0].tokens.dtype == np.uint16


def test_conversations_among_texts_have_masks_and_starts():
    tokenizer = TOKENIZERS["bpe"]()
    store = store_of([TALK, Path("a.txt"), *["the list"] * 40, *[TALK] * 20], tokenizer)
    ids, mask = tokenizer.encode_conversation(TALK)
    texts = framed([TEXT, *["the list"] * 40], tokenizer)
    assert store.tokens.tolist() == ids + texts + ids * 20
    assert store.mask.tolist() == mask + [True] * len(texts) + mask * 20
    assert store.starts.tolist() == np.flatnonzero(store.tokens == tokenizer.bos_id).tolist()


def test_ids_beyond_sixteen_bits_survive():
    tokenizer = ng.CharTokenizer(["<eos>", *[""] * 70000, "a"])
    assert store_of(["a" * 2000], tokenizer).tokens[1] == 70001


def test_the_sample_is_bounded_and_spread_and_has_every_character(monkeypatch):
    monkeypatch.setattr(survey, "SNIPPET_CHARACTERS", 50)
    monkeypatch.setattr(survey, "MOST_SNIPPETS", 40)
    Path("b.txt").write_text("a" * 30000 + "é" + "b" * 30000 + "😀", encoding="utf-8")
    documents = ng.Documents("b.txt")
    sample = "".join(documents.texts())
    assert (documents.size(), set(sample)) == (60002, set("aéb😀"))
    assert 400 < sample.count("a") < 1100 > sample.count("b") > 400


def test_small_data_touches_no_cache(folder):
    Path("b.txt").write_text(TEXT[:900])
    store_of(["b.txt"], TOKENIZERS["char"]())
    store_of(iter([TEXT[:900]]), TOKENIZERS["char"]())
    assert not folder.parent.exists()


def test_a_second_run_reads_nothing(monkeypatch):
    first = ng.train("a.txt", 2, device="cpu", progress=False)
    monkeypatch.setitem(sources.READERS, ".txt", None)
    second = ng.train("a.txt", 2, device="cpu", progress=False)
    assert second.history.validation_loss == first.history.validation_loss


def test_a_change_of_data_tokenizer_or_column_is_never_missed():
    tokenizer, documents = TOKENIZERS["char"](), ng.Documents("a.txt")
    store_of("a.txt", tokenizer)
    for other in ng.CharTokenizer.train(TEXT[::-1]), TOKENIZERS["bpe"]():
        assert store_of("a.txt", other).tokens.tolist() == framed([TEXT], other)
    before, changed = Path("a.txt").stat(), TEXT.replace("a", "e")
    Path("a.txt").write_text(changed, encoding="utf-8")
    if os.name == "posix":  # as `cp -p` does
        os.utime("a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tokenize(documents, tokenizer, 999).tokens.tolist() == framed([changed], tokenizer)
    Path("a.csv").write_text("x,y\n" + "a,bb\n" * 400)
    assert [ng.Documents("a.csv", column=name).size() for name in "xy"] == [400, 800]


def test_a_file_that_changes_while_it_is_read_is_not_cached(folder, monkeypatch):
    def read_and_change(file, column):
        Path("a.txt").write_text("other")
        yield TEXT

    monkeypatch.setitem(sources.READERS, ".txt", read_and_change)
    with pytest.raises(ng.Error, match=r"a\.txt changed while"):
        ng.Documents("a.txt")
    assert not entries(folder)


def test_unknown_characters_are_reported_once_each_time():
    for _ in range(2):
        with pytest.warns(ng.UnknownCharacterWarning, match="😀") as caught:
            store_of("a.txt", ng.CharTokenizer.train(TEXT.replace("😀", "")))
        assert len(caught) == 1


def test_a_damaged_entry_is_made_again(folder):
    tokenizer = TOKENIZERS["char"]()
    store_of("a.txt", tokenizer)
    for name in "tokens", "index.json":
        for file in folder.glob(f"*/{name}"):
            os.truncate(file, 10)
        assert store_of("a.txt", tokenizer).tokens.tolist() == framed([TEXT], tokenizer)


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    for age, name in enumerate("abac"):
        cache.cached(name * 64, lambda: [{"x": np.ones(1000, np.uint8)}])
        if name != "a" or not age:
            os.utime(folder / (name * 64), (age, age))
    assert entries(folder) == {"a" * 64, "c" * 64}


def test_concurrent_users_make_an_entry_once():
    made = []

    def make():
        made.append(1)
        return ({"x": np.arange(1000)} for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        sums = set(pool.map(lambda _: int(cache.cached("a" * 64, make)["x"].sum()), range(4)))
    assert (made, sums) == ([1], {50 * 499500})


def test_a_killed_writer_leaves_nothing_that_counts(folder):
    program = (
        "import sys, numpy\n"
        "from nanogpt.data import cache\n"
        "def make():\n"
        "    yield {'x': numpy.zeros(9)}\n"
        "    print(flush=True)\n"
        "    sys.stdin.read()\n"
        "cache.cached('a' * 64, make)"
    )
    root, pipe = Path(ng.__file__).parent.parent, subprocess.PIPE
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=root) as writer:
        writer.stdout.readline()
        cache.cached("b" * 64, list)
        assert entries(folder) == {"a" * 64, "b" * 64}
        writer.kill()
    cache.cached("b" * 64, list)
    assert entries(folder) == {"b" * 64}
    assert cache.cached("a" * 64, lambda: [{"x": np.ones(2)}])["x"].tolist() == [1, 1]


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_the_cache_is_private(folder):
    folder.mkdir(0o755, parents=True)
    ng.Documents("a.txt")
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_cache_that_cannot_be_written_is_named(monkeypatch):
    monkeypatch.setenv("NANOGPT_CACHE", "a.txt")
    with pytest.raises(ng.Error, match="Set NANOGPT_CACHE"):
        ng.Documents("a.txt")
