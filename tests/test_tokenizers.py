"""The character and BPE tokenisers."""

import collections
import itertools
import json
import pickle
import random
import unicodedata
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model_files import CHAT, FIXTURES, TEXT

from nanogpt.errors import UnknownCharacterWarning
from nanogpt.files import read_model, write_model
from nanogpt.tokenizers import BPETokenizer, CharTokenizer, bpe
from nanogpt.tokenizers.genai import SPECIALS

EOS, BOS, UNKNOWN, _, USER, USER_END, ASSISTANT, ASSISTANT_END = range(8)


@pytest.fixture(params=["char", "bpe"])
def tokenizer(request):
    texts = [TEXT, "?"]
    return CharTokenizer.train(texts) if request.param == "char" else BPETokenizer.train(texts, 60)


def plain_words(text):
    words, word = [], ""
    for i, c in enumerate(text):
        if unicodedata.category(c)[0] in "PS" or c in "\t\n\r\u3000":
            if i and text[i - 1] == c:
                words[-1] += c
            else:
                words, word = [*words, word, c], ""
        elif c == " " and text[i + 1 : i + 2] != " ":
            words, word = [*words, word], c
        else:
            word += c
    return [word for word in [*words, word] if word]


def plain_merge(symbols, pair):
    merged, i = [], 0
    while i < len(symbols):
        width = 2 if tuple(symbols[i : i + 2]) == pair else 1
        merged.append("".join(symbols[i : i + width]))
        i += width
    return merged


def random_text(rng, length):
    alphabet = rng.choice(["aab  ,\n", "abc 你。\u3000", "ab  😀𝒜!"])
    return "".join(rng.choices(alphabet, k=length))


@pytest.mark.filterwarnings("ignore::nanogpt.errors.UnknownCharacterWarning")
@pytest.mark.parametrize("name", FIXTURES)
def test_ids_and_masks_are_the_browser_librarys(shared, tmp_path, name):
    model = read_model(shared / f"fixtures/genai/{name}.zip")
    cases = json.loads((shared / f"fixtures/genai/{name}.json").read_bytes())
    write_model(tmp_path / "again.zip", model)
    for tokenizer in model.tokenizer, read_model(tmp_path / "again.zip").tokenizer:
        assert tokenizer.can_chat == bool(cases["conversations"])
        for case in cases["encode"]:
            assert tokenizer.encode(case["text"]) == case["ids"]
        for case in cases["conversations"]:
            encoded = tokenizer.encode_conversation(case["messages"], case["completion"])
            assert encoded == (case["ids"], case["mask"])


def test_char_training_is_the_browser_librarys(shared):
    corpus = (shared / "fixtures/genai/corpus.txt").read_bytes().decode()
    theirs = read_model(shared / "fixtures/genai/old015_v2_char.zip").tokenizer
    assert CharTokenizer.train(corpus, 112).vocab == theirs.vocab


@pytest.mark.filterwarnings("ignore::nanogpt.errors.UnknownCharacterWarning")
@pytest.mark.parametrize("seed", range(40))
def test_every_merge_is_applied_once_in_order(seed):
    """Also merges that repeat, come before their parts exist, or make a string with no id."""
    rng = random.Random(seed)
    text = random_text(rng, 400)
    tokens, merges = sorted(set(text)), []
    for _ in range(40):
        merges.append(tuple(rng.choice([t for t in tokens if len(t) < 3]) for _ in range(2)))
        tokens.append("".join(merges[-1]))
    merges += rng.sample(merges, 10)
    rng.shuffle(merges)
    vocab = [*SPECIALS, *(t for t in dict.fromkeys(tokens) if rng.random() < 0.9)]
    expected = []
    for word in plain_words(text):
        for merge in merges:
            word = plain_merge(word, merge)
        expected += [vocab.index(s) if s in vocab else UNKNOWN for s in word]
    assert BPETokenizer(vocab, merges).encode(text) == expected


@pytest.mark.parametrize("seed", range(12))
def test_training_always_merges_a_most_frequent_pair(seed):
    rng = random.Random(seed)
    texts = [random_text(rng, 200) for _ in range(3)]
    tokenizer = BPETokenizer.train(iter(texts), 70)
    assert len(set(tokenizer.vocab)) == tokenizer.vocab_size == 70
    words = [word for text in texts for word in plain_words(text)]
    for merge in tokenizer.merges:
        counts = collections.Counter(pair for word in words for pair in itertools.pairwise(word))
        assert counts[merge] == max(counts.values())
        words = [plain_merge(word, merge) for word in words]


def test_training_ends_when_every_word_is_one_token():
    tokenizer = BPETokenizer.train("ab ab cd", 2000)
    assert tokenizer.vocab_size < 20
    assert len(tokenizer.encode("ab ab cd")) == 3


def test_one_very_long_word():
    text = "".join(random.Random(0).choices("ACGT", k=200_000))
    tokenizer = BPETokenizer.train(text, 300)
    ids = tokenizer.encode_array(text)
    assert ids.dtype == np.int32
    assert len(ids) < len(text) / 3
    assert tokenizer.decode(ids) == text


def test_more_distinct_words_than_the_encoder_remembers():
    words = [f" {i:0100}" for i in range(45_000)]
    tokenizer = BPETokenizer.train(words[:500], 40)
    twice = tokenizer.encode_array("".join(words * 2)).reshape(2, -1)
    np.testing.assert_array_equal(twice[0], twice[1])
    assert tokenizer.decode(twice[1]) == "".join(words)


@pytest.mark.parametrize("threads", ["1", "50"])
def test_threads_change_no_ids(monkeypatch, threads):
    text = "".join(random.Random(0).choices("ab  \n\n😀", k=3000))
    tokenizer = BPETokenizer.train(text, 80)
    expected = tokenizer.encode(text)
    monkeypatch.setattr(bpe, "_THREAD_CHARACTERS", 8)
    monkeypatch.setenv("NANOGPT_THREADS", threads)
    assert tokenizer.encode(text) == expected


def test_round_trip_with_emoji_and_the_names_of_special_tokens(tokenizer):
    ids = tokenizer.encode(TEXT)
    assert tokenizer.decode(ids) == TEXT
    assert tokenizer.special_ids == set(range(10))
    assert tokenizer.special_ids.isdisjoint(ids)
    assert tokenizer.encode("") == []


def test_emoji_are_stored_as_the_halves_that_the_browser_looks_up():
    assert CharTokenizer.train("😀😁").vocab[10:] == ("\ud83d", "\ude00", "\ude01")


def test_emoji_newer_than_python_are_words_of_their_own():
    tokenizer = BPETokenizer.train("a\U0001faff" * 9, 99)
    assert tokenizer.merges == ()


def test_unknown_characters_are_named(tokenizer):
    with pytest.warns(UnknownCharacterWarning, match=r"'Ω' \(U\+03A9\), '🚀'") as caught:
        ids = tokenizer.encode("Ω cat 🚀Ω")
    assert caught[0].message.characters == "Ω🚀"
    assert caught[0].filename == __file__
    assert ids[0] == ids[-1] == UNKNOWN
    assert pickle.loads(pickle.dumps(caught[0].message)).characters == "Ω🚀"


def test_streamed_pieces_join_to_the_whole(tokenizer):
    rng = random.Random(0)
    noise = [rng.choices(range(tokenizer.vocab_size), k=30) for _ in range(100)]
    for ids in [tokenizer.encode(TEXT), *noise]:
        decoder = tokenizer.decoder()
        pieces = [*map(decoder.push, ids), decoder.flush()]
        assert b"".join(piece.encode() for piece in pieces) == tokenizer.decode(ids).encode()


def test_conversation_tokens_and_masks(tokenizer):
    a, c = tokenizer.encode("a") + tokenizer.encode("c")
    user, reply = {"role": "user", "content": "a"}, {"role": "assistant", "content": "c"}
    text = {"role": "text", "content": "a"}
    assert tokenizer.encode_conversation([user, reply]) == (
        [BOS, USER, a, USER_END, ASSISTANT, c, ASSISTANT_END, EOS],
        [0, 0, 0, 0, 0, 1, 1, 1],
    )
    assert tokenizer.encode_conversation([text, text]) == ([BOS, a, EOS] * 2, [0, 1, 1] * 2)

    assert tokenizer.encode_prompt("") == [BOS]
    assert tokenizer.encode_prompt("a") == [BOS, a]
    assert tokenizer.encode_prompt([]) == [BOS, ASSISTANT]
    assert tokenizer.encode_prompt([user]) == [BOS, USER, a, USER_END, ASSISTANT]
    assert tokenizer.encode_prompt([user, reply], True) == [BOS, USER, a, USER_END, ASSISTANT, c]
    assert tokenizer.encode_prompt([reply, text], True) == [BOS, a]
    assert tokenizer.stop_ids == {EOS, ASSISTANT_END}


def test_conversation_round_trip(tokenizer):
    messages = [{"role": "text", "content": "<eos>"}, *CHAT, {"role": "text", "content": "cat"}]
    assert tokenizer.decode_conversation(tokenizer.encode_conversation(messages)[0]) == messages


def test_old_vocabularies_have_no_roles():
    tokenizer = CharTokenizer(["a", "<eos>", "", "a"])
    assert (tokenizer.can_chat, tokenizer.bos_id, tokenizer.encode_prompt("a")) == (
        False,
        1,
        [1, 3],
    )
    with pytest.raises(ValueError, match="user_start"):
        tokenizer.encode_prompt([{"role": "user", "content": "a"}])


def test_padding_adds_ids_that_decode_to_nothing(tokenizer):
    size = tokenizer.vocab_size
    padded = tokenizer.padded(size + 5)
    assert (tokenizer.vocab_size, padded.vocab_size) == (size, size + 5)
    assert padded.decode([*padded.encode(TEXT), size, size + 4]) == TEXT
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnknownCharacterWarning)
        assert padded.encode("Ω") == [UNKNOWN]


def test_threads_and_other_processes_can_share_one(tokenizer):
    texts = [TEXT[i:] * 50 for i in range(16)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(tokenizer.encode, texts))
    assert together == list(map(pickle.loads(pickle.dumps(tokenizer)).encode, texts))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.encode(b"cat"), TypeError, "str, not bytes"),
        (lambda t: t.decode([3, -1]), ValueError, "token id -1"),
        (lambda t: t.decode([t.vocab_size]), ValueError, "token id"),
        (lambda t: t.decode([1.5]), TypeError, "float"),
        (lambda t: t.decoder().push(999), ValueError, "token id 999"),
        (lambda t: t.encode_conversation("cat"), TypeError, "list of messages"),
        (lambda t: t.encode_conversation([{"role": "user"}]), TypeError, "message 0"),
        (lambda t: t.encode_prompt([{"role": "bot", "content": ""}]), ValueError, "'bot'"),
        (lambda t: t.encode_prompt(CHAT[:2], True), ValueError, "continued, not 'user'"),
        (lambda t: t.padded(3), ValueError, "only 3"),
        (lambda t: t.train("abc", 12), ValueError, "from 13 .* not 12"),
        (lambda t: t.train("abc", 2**40), ValueError, str(2**40)),
        (lambda t: t.train([], 50), ValueError, "no text"),
        (lambda t: t.train([CHAT], 50), TypeError, "str, not list"),
    ],
)
def test_bad_arguments(tokenizer, call, error, message):
    with pytest.raises(error, match=message):
        call(tokenizer)
