"""Generation: the cache against the full forward pass, batches, text, beams and chat."""

import itertools

import formulas
import numpy as np
import pytest
from small_models import (
    ARCHS,
    TEXT,
    exact_logits,
    random_ids,
    randomize,
    relative_error,
    small_model,
    weights_of,
)

import nanogpt as ng
from nanogpt.generation import session
from nanogpt.generation.options import Options
from nanogpt.generation.reply import Reply
from nanogpt.model import scoring


def logits_of(result):
    return np.array([token.logits for token in result.details])


@pytest.mark.parametrize("family", ARCHS)
@pytest.mark.parametrize("length", [1, 13])
def test_cached_decoding_equals_the_full_pass(family, length, device):
    model = small_model(device, family)
    generator, prompt = ng.Generator(model), random_ids(model, length).tolist()
    result = generator.generate(prompt, 21 - length, seed=3, inspect="logits")
    exact = exact_logits(model, prompt + result.tokens[:-1])[0, length - 1 :]
    np.testing.assert_allclose(logits_of(result), exact, atol=1e-4)
    assert generator.generate(prompt, 21 - length, seed=3) == result
    assert (result.finish_reason, result.text, result.truncated) == ("length", "", 0)


@pytest.mark.parametrize("precision", ["auto", "fp16", "bf16"])
def test_decoding_in_mixed_precision(precision, device):
    model = small_model(device, "gpt2", precision)
    prompt = random_ids(model, 14).tolist()
    result = ng.Generator(model).generate(prompt, 4, seed=3, inspect="logits")
    exact = exact_logits(model, prompt + result.tokens[:-1])[0, 13:]
    assert relative_error(logits_of(result), exact) < 0.02


def test_the_cache_slides_past_the_context(device, monkeypatch):
    monkeypatch.setattr(session, "LONGEST_CHUNK", 8)
    model = small_model(device)
    prompt = random_ids(model, 31).tolist()
    result = ng.Generator(model).generate(prompt, 35, seed=1, inspect="logits")
    assert (result.prompt_tokens, result.truncated) == (20, 11)
    exact = exact_logits(model, prompt[11:] + result.tokens[:-1], window=20)[0, 19:]
    np.testing.assert_allclose(logits_of(result), exact, atol=1e-4)


def test_a_position_table_restarts_with_half_the_context(device):
    model = small_model(device, "gpt2")
    context = random_ids(model, 18).tolist()
    for token in ng.Generator(model).generate(context, 16, seed=1, inspect="logits").details:
        np.testing.assert_allclose(token.logits, exact_logits(model, context)[0, -1], atol=1e-4)
        context = [*context, token.id][-10 if len(context) == 20 else 0 :]


@pytest.mark.parametrize(("family", "count"), [("genai-v2", 3), ("gpt2", 10), ("llama", 10)])
def test_a_batch_equals_its_prompts_one_by_one(family, count, device):
    model = small_model(device, family, n_layer=1)
    generator = ng.Generator(model)
    prompts = [random_ids(model, 1 + 11 * i % 24, seed=i) for i in range(count)]
    batch = generator.generate_batch(prompts, max_tokens=12, temperature=0, seed=0)
    assert batch == [generator.generate(p, 12, 0, seed=i) for i, p in enumerate(prompts)]


def test_short_prompts_leave_the_passes_of_a_long_one(device, monkeypatch):
    monkeypatch.setattr(scoring, "PASS_COST", {True: 0, False: 0})
    model = small_model(device, block_size=64)
    prompts = [random_ids(model, length, seed=length) for length in (3, 60, 1, 22)]
    batch = ng.Generator(model).generate_batch(prompts, max_tokens=1, inspect="logits")
    for prompt, result in zip(prompts, batch, strict=True):
        exact = exact_logits(model, prompt)[0, -1:]
        np.testing.assert_allclose(logits_of(result), exact, atol=1e-4)


def test_a_large_batch_is_sampled_with_a_seed_for_each_prompt():
    generator = ng.Generator(small_model(text=True))
    batch = generator.generate_batch(["the"] * 70, max_tokens=30, seed=9)
    assert [batch[i] for i in (0, 69)] == [generator.generate("the", 30, seed=s) for s in (9, 78)]
    assert {result.finish_reason for result in batch} == {"eos", "length"}
    assert generator.generate_batch([]) == []


def test_seeds_streams_and_end_tokens(device):
    generator = ng.Generator(small_model(device, text=True, n_layer=1))
    whole = generator.generate("", 40, temperature=3, seed=4, ignore_eos=True)
    assert whole.text == generator.model.tokenizer.decode(whole.tokens)
    streamed = list(generator.stream("", max_tokens=40, temperature=3, seed=4, ignore_eos=True))
    assert [token.id for token in streamed] == whole.tokens
    assert "".join(token.text for token in streamed) == whole.text

    end = next(i for i, t in enumerate(whole.tokens) if t in generator.model.tokenizer.stop_ids)
    ended = generator.generate("", 40, temperature=3, seed=4)
    assert (ended.tokens, ended.finish_reason) == (whole.tokens[:end], "eos")
    first, second = (generator.generate("", 9, temperature=3, ignore_eos=True) for _ in "12")
    assert first.tokens != second.tokens
    assert generator.generate("", 9, temperature=3, seed=first.seed, ignore_eos=True) == first
    assert generator.generate("a", 0).tokens == []


def test_the_repetition_penalty_sees_the_prompt(device):
    model = small_model(device, n_layer=1)
    prompt = [3, 40, 7]
    for token in ng.Generator(model).generate(prompt, 8, 0, repetition_penalty=5).tokens:
        logits = exact_logits(model, prompt)[0, -1]
        logits[prompt] *= np.where(logits[prompt] > 0, 1 / 5, 5)
        assert token == logits.argmax()
        prompt = [*prompt, token]


@pytest.mark.parametrize(
    ("text", "stop", "expected", "reason"),
    [
        ("the lazy dog", ["zy d", "dog"], "the la", "stop"),
        ("the lazy dog", ["lazy fox", "dogs"], "the lazy dog", "length"),
        ("ddog", ["dog"], "d", "stop"),
        ("😀😀 é", ["é"], "😀😀 ", "stop"),
    ],
)
@pytest.mark.parametrize(
    "train", [ng.CharTokenizer.train, lambda text: ng.BPETokenizer.train(text, 70)]
)
def test_stop_strings_and_split_characters(text, stop, expected, reason, train):
    tokenizer = train(TEXT)
    ids = tokenizer.encode(text)
    reply = Reply(tokenizer, Options(len(ids), stop=stop))
    for token in ids:
        reply.add(ng.Token(token))
        assert expected.startswith("".join(token.text for token in reply.tokens))
    assert ("".join(token.text for token in reply.tokens), reply.finish_reason) == (
        expected,
        reason,
    )


@pytest.mark.parametrize("family", ["genai-v2", "llama", "gpt2"])
def test_looking_inside(family, device):
    model = small_model(device, family)
    generator, prompt, taps = ng.Generator(model), random_ids(model, 11).tolist(), []
    first, token = generator.generate(prompt, 2, 0.5, seed=1, inspect="all", targets=[0, 7]).details
    logits = exact_logits(model, [*prompt, first.id], taps=taps)[0, -1]
    log_p = formulas.log_softmax(logits / 0.5)
    np.testing.assert_allclose(token.distribution, np.exp(log_p), atol=1e-4)
    assert token.probability == pytest.approx(np.exp(log_p[token.id]), abs=1e-4)
    assert token.confidence == pytest.approx(1 + np.exp(log_p) @ log_p / np.log(53), abs=1e-4)
    assert token.loss == pytest.approx(-formulas.log_softmax(logits)[7], abs=1e-4)
    np.testing.assert_allclose(token.attention, [a[0, :, -1] for a, _ in taps], atol=1e-4)
    np.testing.assert_allclose(token.hidden, [x[0, -1] for _, x in taps], atol=2e-4)
    np.testing.assert_allclose(token.lens[-1], logits, atol=1e-4)
    assert token.lens.shape == (2, 53)
    weights, (_, attended, mlp_input, mlp_output) = weights_of(model), token.sublayers[1]
    np.testing.assert_allclose(token.hidden[0] + attended + mlp_output, token.hidden[1], atol=1e-5)
    for name, x, ours in [
        ("block_1_rms1", token.hidden[0], token.sublayers[1, 0]),
        ("block_1_rms2", token.hidden[0] + attended, mlp_input),
        ("final_rms_norm", token.hidden[1], token.features),
    ]:
        norm = weights.get(name), weights.get(f"{name}_bias"), family == "gpt2"
        np.testing.assert_allclose(ours, formulas.norm(x, *norm), atol=1e-4)
    plain = generator.generate(prompt, 1, inspect="probability").details[0]
    assert (plain.logits, plain.attention, plain.loss) == (None, None, None)


def test_attention_covers_the_window_once_the_cache_has_wrapped():
    model = small_model()
    result, taps = ng.Generator(model).generate([1], 50, inspect="attention"), []
    exact_logits(model, [1, *result.tokens[:-1]], window=20, taps=taps)
    np.testing.assert_allclose(
        result.details[-1].attention[1], taps[1][0][0, :, -1, -20:], atol=1e-4
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.one_tier
def test_a_generator_sees_changes_to_the_weights(precision, device):
    model = small_model(device, precision=precision, n_layer=1)
    generator = ng.Generator(model)
    changes = [
        lambda: ng.Trainer(model, learning_rate=0.1).step([[1]], [[2]]),
        lambda: randomize(model.parameters().values()),
    ]
    if device == "cpu":
        changes.append(lambda: np.asarray(model.parameters()["block_0_cProj"]).fill(0))
    for change in [lambda: None, *changes]:
        change()
        result = generator.generate([1, 2], 1, inspect="logits")
        assert relative_error(logits_of(result), exact_logits(model, [1, 2])[0, 1:]) < 0.01


def test_broken_weights_are_an_error_that_does_not_last(device):
    model = small_model(device, n_layer=1)
    generator, weight = ng.Generator(model), model.parameters()["block_0_cAttn"]
    expected, saved = generator.generate([1], 3, seed=0), weight.detach().copy()
    with ng.no_grad():
        weight[...] = np.nan
        with pytest.raises(ng.DivergedError):
            generator.generate([1] * 9, 3)
        weight[...] = saved
    assert generator.generate([1], 3, seed=0) == expected


def plain_beam_search(model, prompt, steps, width=8):
    beams = [([], 0.0)]
    for _ in range(steps):
        log_p = formulas.log_softmax(
            exact_logits(model, [prompt + b for b, _ in beams], window=20)[:, -1]
        )
        offers = [
            ([*b, t], s + p)
            for (b, s), row in zip(beams, log_p, strict=True)
            for t, p in enumerate(row)
        ]
        beams = sorted(offers, key=lambda beam: -beam[1])[:width]
    return beams


@pytest.mark.parametrize(("family", "length"), [("genai-v2", 18), ("gpt2", 5), ("llama", 1)])
def test_beam_search_equals_a_search_without_a_cache(family, length, device):
    model = small_model(device, family)
    prompt = random_ids(model, length).tolist()
    beams = ng.Generator(model).beam_search(prompt, beams=3, max_tokens=5)
    exact = plain_beam_search(model, prompt, 5)[:3]
    assert [beam.tokens for beam in beams] == [tokens for tokens, _ in exact]
    np.testing.assert_allclose([b.score for b in beams], np.exp([s for _, s in exact]), rtol=1e-3)


def test_beam_search_runs_past_a_position_table():
    model = small_model(family="gpt2")
    context = random_ids(model, 17).tolist()
    beam, total = ng.Generator(model).beam_search(context, 2, 19)[1], 0
    for token in beam.tokens:
        total += formulas.log_softmax(exact_logits(model, context)[0, -1])[token]
        context = [*context, token][-10 if len(context) == 20 else 0 :]
    assert beam.log_probability == pytest.approx(total, abs=1e-3)


def test_beam_search_options():
    model = small_model(text=True, n_layer=1)
    ng.Trainer(model, 8, learning_rate=0.02).fit([TEXT] * 9, steps=60)
    generator = ng.Generator(model)
    steps = []
    assert generator.beam_search("the qu", 1, 6, progress=steps.append)[0].text == "ick br"
    assert [best.text for (best,) in steps] == ["ick br"[:n] for n in range(1, 7)]
    assert generator.beam_search("the qu", 1, 6, whole_words=True)[0].text == "ick brown"
    assert len(generator.beam_search("the", 4, 3, top_k=1)) == 1
    assert len(generator.beam_search("the qu", 4, 3, top_p=0.5)) == 1
    best = generator.beam_search(TEXT[:-3], 1, 9)[0]
    assert (best.text, best.finish_reason) == (TEXT[-3:], "eos")


@pytest.mark.filterwarnings("ignore::nanogpt.UnknownCharacterWarning")  # in random replies
def test_chat_reuses_its_cache(device):
    generator = ng.Generator(small_model(device, text=True, n_layer=1, block_size=64))
    options = {"max_tokens": 4, "top_k": 3, "seed": 1, "ignore_eos": True, "inspect": "logits"}
    chat = generator.chat("fox", **options)
    first = chat.send("the dog")
    second = chat.send("over")
    assert first.cached_tokens == 0
    assert first.prompt_tokens <= second.cached_tokens < second.prompt_tokens
    fresh = generator.generate(chat.messages[:-1], **options)
    np.testing.assert_allclose(logits_of(second), logits_of(fresh), atol=1e-4)
    assert fresh.cached_tokens == 0
    chat.send("a")
    randomize(generator.model.parameters().values())
    assert chat.retry().cached_tokens == 0


def test_chat_can_continue_retry_and_stream():
    chat = ng.Generator(small_model(text=True, block_size=64)).chat(max_tokens=3, temperature=0)
    whole = chat.send("fox", max_tokens=6).text
    assert chat.retry().text + chat.more().text == whole == chat.messages[-1]["content"]
    streamed = "".join(token.text for token in chat.stream("dog"))
    assert [m["content"] for m in chat.messages] == ["fox", whole, "dog", streamed]
    begun = [token.text for token in itertools.islice(chat.stream("a"), 1)]
    assert chat.messages[-1] == {"role": "assistant", "content": begun[0]}
    chat.retry(1)
    with pytest.raises(ValueError, match="top_k"):
        chat.send("a", top_k=0)
    assert len(chat.messages) == 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prompt": [53]}, ValueError, "token id 53"),
        ({"prompt": [[1]]}, ValueError, r"\(1, 1\)"),
        ({"prompt": "text"}, ValueError, "no tokenizer"),
        ({"prompt": None}, TypeError, "None"),
        ({"max_tokens": -1}, ValueError, "-1"),
        ({"temperature": -1}, ValueError, "temperature"),
        ({"top_p": 0}, ValueError, r"\(0, 1\], not 0"),
        ({"top_k": 1.5}, TypeError, "1.5"),
        ({"stop": ""}, ValueError, "stop"),
        ({"inspect": "soul"}, ValueError, "soul"),
        ({"targets": [99]}, ValueError, "99"),
        ({"temperatur": 1}, TypeError, "temperatur"),
    ],
)
def test_errors_come_at_once_and_name_the_values(options, error, message):
    generator = ng.Generator(small_model())
    for call in generator.generate, generator.stream, generator.submit:
        with pytest.raises(error, match=message):
            call(**{"prompt": [1]} | options)
