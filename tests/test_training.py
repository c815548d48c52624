"""The optimiser, the training loop and its data."""

import signal
import threading
import time

import numpy as np
import pytest
from small_models import ARCHS, TEXT, random_ids, randomize, small_model, weights_of

import nanogpt as ng
from nanogpt import updater


@pytest.mark.parametrize(("family", "clip_norm"), [("genai-v2", None), ("gpt2", 0.5)])
def test_steps_follow_adamw(family, clip_norm, device):
    model = small_model(device, family)
    settings = {"betas": (0.8, 0.9), "epsilon": 1e-4, "weight_decay": 0.3, "clip_norm": clip_norm}
    trainer = ng.Trainer(model, learning_rate=0.01, **settings)
    m, v = (dict.fromkeys(model.parameters(), 0.0) for _ in "mv")
    for step, shape in enumerate([(3, 9), (3, 9), (1, 20)], 1):
        ids, targets = random_ids(model, 2, *shape, seed=step)
        before, loss = weights_of(model), model.loss(ids, targets)
        loss.backward()
        grads = {name: t.grad.numpy().astype(float) for name, t in model.parameters().items()}
        norm = np.sqrt(sum((g**2).sum() for g in grads.values()))
        assert float(trainer.step(ids, targets)) == pytest.approx(float(loss), rel=1e-6)
        for name, t in model.parameters().items():
            g, t.grad = grads[name] * (min(clip_norm / norm, 1) if clip_norm else 1), None
            m[name], v[name] = 0.8 * m[name] + 0.2 * g, 0.9 * v[name] + 0.1 * g * g
            update = m[name] / (1 - 0.8**step) / (np.sqrt(v[name] / (1 - 0.9**step)) + 1e-4)
            expected = before[name] - 0.01 * (update + 0.3 * (t.ndim == 2) * before[name])
            np.testing.assert_allclose(t.numpy(), expected, atol=2e-6, err_msg=name)


@pytest.mark.parametrize(
    ("family", "precision"),
    [*((family, "auto") for family in ARCHS), ("genai-v2", "fp16"), ("genai-v2", "bf16")],
)
@pytest.mark.one_tier
def test_it_learns(family, precision, device):
    model = small_model(device, family, precision, text=True, n_layer=1, n_embd=32)
    history = ng.Trainer(model, 4, "muon" if family == "genai-v2" else "adamw", 0.02).fit(
        [TEXT * 8], steps=40
    )
    assert history is model.history
    assert [entry.step for entry in history] == list(range(1, 41))
    assert history[0].loss > 3.5
    assert history.validation_loss < 1.2


def test_a_seed_repeats_a_run_with_dropout(device):
    def run(seed, dropout=0.2):
        model = small_model(device, precision="auto", n_layer=1)
        trainer = ng.Trainer(model, 2, seed=seed, dropout=dropout)
        trainer.fit(random_ids(model, 99), steps=3, validation=None)
        return weights_of(model)["block_0_cAttn"].tobytes()

    assert run(1) == run(1)
    assert len({run(1), run(2), run(1, dropout=0)}) == 3


@pytest.mark.one_tier
def test_dropout_differs_from_step_to_step(device):
    model = small_model(device, n_layer=1)
    trainer, batch = ng.Trainer(model, learning_rate=0, dropout=0.3), random_ids(model, 2, 2, 9)
    losses = [trainer.step(*batch) for _ in range(3)]
    assert len(set(map(float, losses))) == 3


def test_the_loss_scale_backs_off_after_an_overflow(device, monkeypatch):
    monkeypatch.setattr(updater, "FIRST_LOSS_SCALE", 2**22)
    model = small_model(device, precision="fp16", n_layer=1)
    if model._dtypes.training != "float16":
        pytest.skip("the device computes in float32")
    trainer, before = ng.Trainer(model), weights_of(model)
    trainer.step([[1]], [[2]])
    state = trainer._stepper().optimizer.state()
    assert (state["skip"], state["step"], state["loss_scale"]) == (1, 0, 2**21)
    assert all(np.array_equal(t, before[name]) for name, t in weights_of(model).items())
    for _ in range(10):
        trainer.step([[1]], [[2]])
    assert trainer._stepper().optimizer.state()["step"] > 0
    assert all(np.isfinite(t).all() for t in weights_of(model).values())


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_divergence_is_an_error_and_spoils_no_weights(optimizer, device):
    model = small_model(device, n_layer=1)
    with ng.no_grad():
        model.parameters()["block_0_mlpOut"][0, 0] = np.inf
    before = weights_of(model)
    with pytest.raises(ng.DivergedError, match="step 1"):
        ng.Trainer(model, 2, optimizer).fit(random_ids(model, 99), steps=5)
    assert all(np.array_equal(t, before[name]) for name, t in weights_of(model).items())


def test_muon_follows_its_formula(device):
    model = small_model(device, "genai-v1", n_embd=16)
    trainer = ng.Trainer(model, 1, "muon", 0.01, weight_decay=0.5, clip_norm=None)
    momentum = {}
    for step in range(2):
        batch, before = random_ids(model, 2, 4, 20, seed=step), weights_of(model)
        grads = gradients_of(model, batch)
        trainer.step(*batch)
        for name, w in weights_of(model).items():
            if w.ndim == 2 and name.startswith("block"):
                momentum[name] = 0.95 * momentum.get(name, 0) + grads[name]
                x = grads[name] + 0.95 * momentum[name]
                x /= np.linalg.norm(x) + 1e-7
                for _ in range(5):
                    gram = x @ x.T
                    x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
                expected = before[name] - 0.01 * (
                    0.2 * max(w.shape) ** 0.5 * x + 0.5 * before[name]
                )
                np.testing.assert_allclose(w, expected, atol=2e-6, err_msg=name)
            elif not step:
                moved = before[name] * (1 - 0.005 * (w.ndim == 2)) - w
                np.testing.assert_allclose(moved, 0.01 * np.sign(grads[name]), atol=1e-4)


def gradients_of(model, batch):
    model.loss(*batch).backward()
    grads = {name: t.grad.numpy().astype(float) for name, t in model.parameters().items()}
    for t in model.parameters().values():
        t.grad = None
    return grads


def step_gradients(model, batch, **options):
    """The loss and the gradients that a step uses, read back from AdamW's first moment."""
    trainer = ng.Trainer(model, learning_rate=0, clip_norm=None, betas=(0, 0.9), **options)
    trainer.step(*batch)
    loss = float(trainer.step(*batch))
    return loss, {name: m.numpy() for name, (m, _) in trainer._stepper().optimizer.moments.items()}


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize(
    ("both", "one"),
    [
        ({"dropout": 0.2, "layer_drop": 0.3}, {"gradient_checkpointing": True}),
        ({}, {"accumulation": 3}),
    ],
)
@pytest.mark.one_tier
def test_saving_memory_leaves_gradients_unchanged(both, one, lora, device):
    model = small_model(device, "gpt2")
    if lora:
        model.create_lora("a", variables="*")
        model.attach_lora("a")
        randomize(t for t in model.parameters().values() if t.requires_grad)
    batch = random_ids(model, 2, 5, 9)
    batch[1, :2, 2:] = -1
    (loss, plain), (same_loss, same) = (
        step_gradients(model, batch, **both, **o) for o in ({}, one)
    )
    assert loss == pytest.approx(same_loss, rel=1e-6)
    for name, gradient in plain.items():
        np.testing.assert_allclose(same[name], gradient, atol=2e-6 * np.abs(gradient).max() + 1e-9)


def test_memory_options_save_memory():
    def memory(lora=False, **options):
        model = small_model(n_layer=8, n_embd=128, block_size=64)
        if lora:
            model.create_lora("a", rank=2)
            model.attach_lora("a")
        trainer = ng.Trainer(model, options.pop("batch_size", 32), **options)
        return trainer.fit(random_ids(model, 999), 1, validation=None)[0].memory

    assert memory(gradient_checkpointing=True) < 0.55 * memory()
    assert memory(accumulation=8) < 0.45 * memory()
    weights = 4 * small_model(n_layer=8, n_embd=128).config.parameter_count
    for frozen in {"lora": True}, {"trainable": "last-layer"}:  # at most 3 x weights can be saved
        assert memory(batch_size=1, **frozen) < memory(batch_size=1) - 2 * weights


def test_orthogonal_gradients(device):
    model = small_model(device, n_layer=1)
    batch, weights = random_ids(model, 2, 2, 9), weights_of(model)
    turned = step_gradients(model, batch, orthogonal_gradients=True)[1]
    for name, g in gradients_of(model, batch).items():
        w = weights[name]
        across = g - w * (w * g).sum() / (w * w).sum()
        expected = across * np.linalg.norm(g) / np.linalg.norm(across)
        np.testing.assert_allclose(turned[name], expected, atol=1e-5)


def test_layer_drop_skips_later_blocks_more_often():
    model = small_model(n_layer=4)
    trainer = ng.Trainer(model, learning_rate=0, betas=(0, 0.9), layer_drop=0.8)
    skipped = np.zeros(4)
    for _ in range(200):
        trainer.step([[1, 2]], [[2, 3]])
        moments = trainer._stepper().optimizer.moments
        skipped += [not moments[f"block_{i}_mlpOut"][0].numpy().any() for i in range(4)]
    np.testing.assert_allclose(skipped / 200, [0, 0.2, 0.4, 0.6], atol=0.09)


@pytest.mark.parametrize("family", ARCHS)
@pytest.mark.parametrize("trainable", ["last-layer", ["*cProj", "block_0_mlp*"]])
def test_finetuning_changes_only_the_chosen_weights(family, trainable):
    model = small_model(family=family, text=True)
    before = weights_of(model)
    talk = [{"role": "user", "content": "fox"}, {"role": "assistant", "content": "lazy dog"}]
    ng.finetune(model, [talk] * 9, trainable=trainable, progress=False)
    changed = {name for name, t in weights_of(model).items() if not np.array_equal(t, before[name])}
    output = "output_embedding" if family == "llama" else "token_embedding"
    globs = ["block_1_*", output] if trainable == "last-layer" else trainable
    assert changed == set(ng.files.select_tensors(globs, before))


@pytest.mark.one_tier
def test_frozen_parameters_stay(device):
    model = small_model(device)
    trainer, batch = ng.Trainer(model), random_ids(model, 2, 2, 9)
    trainer.step(*batch)
    model.parameters()["token_embedding"].requires_grad = False
    before = weights_of(model)
    trainer.step(*batch)
    unchanged = [name for name, t in weights_of(model).items() if np.array_equal(t, before[name])]
    assert unchanged == ["token_embedding"]


def test_the_schedule_and_the_validation_split():
    model = small_model()
    ids = random_ids(model, 501)
    history = ng.Trainer(model, 2, learning_rate=0.5e-3).fit(ids, steps=100)
    rates = np.array([entry.learning_rate for entry in history]) / 0.5e-3
    np.testing.assert_allclose(rates[[0, 4, 30, 65, 99]], [0.2, 1, 1, 0.5, 1 / 70])
    assert history.validation_loss == pytest.approx(np.log(model.perplexity(ids[450:])))
    assert ng.Schedule()(0, 1) == 1
    cosine = ng.Schedule(warmup=10, decay=0.9, floor=0.2, shape="cosine")
    assert [cosine(step, 100) for step in (0, 10, 55, 100)] == pytest.approx([0.1, 1, 0.6, 0.2])


def test_an_empty_prompt_starts_a_line_of_one_long_document():
    model = small_model(text=True, n_layer=1)
    ng.Trainer(model, 32, learning_rate=0.02).fit([TEXT * 200], steps=60)
    assert ng.Generator(model).generate("", 9, temperature=0).text == "the quick"


def test_only_replies_are_learnt_from_conversations():
    model = small_model(text=True, n_layer=1)
    talk = [{"role": "user", "content": "fox"}, {"role": "assistant", "content": "lazy dog"}]
    ng.Trainer(model, 8, learning_rate=0.02).fit([talk] * 20, steps=80)
    assert ng.Generator(model).generate(talk[:1], temperature=0).text == "lazy dog"
    assert model.perplexity(model.tokenizer.encode_conversation(talk)[0][:5]) > 50


@pytest.mark.parametrize(
    "saved", [TEXT.encode(), b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode()]
)
def test_train_reads_files_as_people_save_them(saved, tmp_path):
    (tmp_path / "a.txt").write_bytes(saved + saved.removeprefix(b"\xef\xbb\xbf") * 4)
    from_file, from_text = (
        ng.train(data, 2, device="cpu", progress=False, batch_size=2)
        for data in (str(tmp_path / "a.txt"), [TEXT * 5])
    )
    assert from_file.history.loss == from_text.history.loss
    assert from_file.config.vocab_size == from_file.tokenizer.vocab_size


def test_a_bpe_recipe_makes_room_for_a_large_alphabet():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 2500)))
    options = {"preset": "class", "device": "cpu", "progress": False, "batch_size": 1}
    tokenizer = ng.train([" ".join(text)], 1, **options, context=8, validation=None).tokenizer
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.one_tier
def test_ctrl_c_keeps_the_model(device):
    model = small_model(device, n_layer=1)
    before = weights_of(model)

    def interrupt():
        while not model.history:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    thread = threading.Thread(target=interrupt)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        ng.Trainer(model, 2).fit(random_ids(model, 99), steps=10**6)
    thread.join()
    assert model.history.interrupted
    assert not np.array_equal(weights_of(model)["block_0_cAttn"], before["block_0_cAttn"])
    assert len(ng.Generator(model).generate([1], 3).tokens) == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.step([[1, 53]], [[1, 1]]), ValueError, "token id 53"),
        (lambda t: t.step([[1, 2]], [[1]]), ValueError, r"\(1, 2\), not \(1, 1\)"),
        (lambda t: t.fit(["the fox"]), ValueError, "gives 8 tokens.*at least 20"),
        (lambda t: t.fit([TEXT], context=21), ValueError, "1 to 20, not 21"),
        (lambda t: t.fit([TEXT], metrics=["bleu"]), ValueError, "bleu"),
        (lambda t: t.resume([TEXT]), ng.Error, "no run"),
        (lambda t: ng.Trainer(t.model, trainable="*Atn"), ValueError, "Atn"),
        (lambda t: t.fit("missing.txt"), FileNotFoundError, "missing.txt"),
        (lambda t: t.fit([__file__, "missing.txt"]), FileNotFoundError, "missing.txt"),
        (lambda t: t.fit([TEXT], steps=0), ValueError, "steps"),
        (lambda t: t.fit([TEXT], validation=1.5), ValueError, "1.5"),
        (lambda t: t.fit([1.5]), TypeError, "paths, texts or lists of messages"),
        (lambda t: ng.Trainer(t.model, optimizer="lion"), ValueError, "lion"),
        (lambda t: ng.Trainer(t.model, learning_rate=float("nan")), ValueError, "nan"),
        (lambda t: ng.Trainer(t.model, batch_size=0), ValueError, "batch_size"),
        (lambda t: ng.train([TEXT], preset="huge"), ValueError, "huge"),
        (lambda t: t.fit([TEXT], 10**8, checkpoint="no/run.zip"), FileNotFoundError, "no/run.zip"),
        (lambda t: t.fit([TEXT], callbacks=[3]), TypeError, r"functions, not \[3\]"),
        (lambda t: ng.finetune(t.model, [TEXT], rank=4), ValueError, "rank is for an adapter"),
        (
            lambda t: t.model.create_lora("a") or ng.finetune(t.model, [TEXT], lora="a", rank=4),
            ValueError,
            "exists with rank 8, not 4",
        ),
        (lambda t: ng.train([]), ValueError, "empty"),
    ],
)
def test_errors_name_the_values(call, error, message):
    with pytest.raises(error, match=message):
        call(ng.Trainer(small_model(text=True)))
