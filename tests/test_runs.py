"""Runs: budgets, batches, metrics, checkpoints, jobs and the choice of a recipe."""

import dataclasses
import json
import shutil
import time
import zipfile

import numpy as np
import pytest
from small_models import TEXT, random_ids, small_model, weights_of

import nanogpt as ng
from nanogpt import memory
from nanogpt.data import Documents, tokenize
from nanogpt.files import decode_tensors
from nanogpt.training.batches import Batches, Span
from nanogpt.training.recipes import choose_recipe
from nanogpt.training.validation import Validation

DATA = [TEXT * 9]


def same_weights(a, b):
    first, second = weights_of(a), weights_of(b)
    return all(np.array_equal(first[name], second[name]) for name in first)


def stop_at(step):
    return lambda entry: entry.step == step


@pytest.mark.parametrize(
    "options",
    [{"dropout": 0.2}, {"optimizer": "muon", "layer_drop": 0.5, "accumulation": 2}],
    ids=str,
)
@pytest.mark.one_tier
def test_steps_go_on_bit_for_bit_after_a_save(options, tmp_path, device):
    whole, halved = (
        ng.Trainer(small_model(device, precision="auto", n_embd=16), seed=3, **options)
        for _ in "12"
    )
    batches = random_ids(whole.model, 20, 2, 2, 6)
    for i, batch in enumerate(batches):
        if i == 10:
            halved.save(tmp_path / "run.zip")
            halved = ng.Trainer.load(tmp_path / "run.zip", device)
        assert float(whole.step(*batch)) == float(halved.step(*batch))
    assert same_weights(whole.model, halved.model)


@pytest.mark.parametrize("method", ["all", "last-layer", "lora", "quantised"])
def test_a_run_resumes_as_if_never_stopped(method, tmp_path):
    def trainer():
        model = small_model(text=True)
        if method == "quantised":
            model.quantize("fp16")
        if method in ("lora", "quantised"):
            model.create_lora("a")
            model.attach_lora("a")
        chosen = method if method in ("all", "last-layer") else None
        return ng.Trainer(model, 3, learning_rate=0.01, dropout=0.1, trainable=chosen)

    plan = {"epochs": 2.5, "keep_best": True, "metrics": "statistics", "schedule": ng.Schedule(3)}
    whole, path = trainer(), tmp_path / "run.zip"
    expected = whole.fit(DATA, **plan)
    assert trainer().fit(DATA, **plan, callbacks=[stop_at(7)], checkpoint=path).interrupted
    resumed = ng.Trainer.load(path, "cpu")
    with pytest.raises(ValueError, match="not what the run was training on"):
        resumed.resume([TEXT * 8])
    history = resumed.resume(DATA)
    assert same_weights(whole.model, resumed.model)
    timeless = {"seconds": 0, "tokens_per_second": 0}
    assert [dataclasses.replace(e, **timeless) for e in history] == [
        dataclasses.replace(e, **timeless) for e in expected
    ]
    assert not history.interrupted


def test_the_browser_librarys_optimiser_state(shared, tmp_path):
    path = shared / "fixtures/genai/v2_optimizer.zip"
    trainer = ng.Trainer.load(path, "cpu")
    assert (trainer.steps_done, trainer.learning_rate, trainer.batch_size) == (60, 0.005, 8)
    with zipfile.ZipFile(path) as file:
        m, v = np.moveaxis(
            decode_tensors(file.read("optimizer.safetensors"))["block_0_cAttn/m"], -1, 0
        )
    batch, w = random_ids(trainer.model, 2, 2, 9), trainer.model.parameters()["block_0_cAttn"]
    trainer.model.loss(*batch).backward()
    norm = np.sqrt(sum((t.grad.numpy() ** 2).sum() for t in trainer.model.parameters().values()))
    g, before = w.grad.numpy() / max(norm, 1), w.numpy().copy()
    trainer.step(*batch)
    m, v = (0.9 * m + 0.1 * g) / (1 - 0.9**61), (0.99 * v + 0.01 * g * g) / (1 - 0.99**61)
    np.testing.assert_allclose(w, before - 0.005 * (m / (v**0.5 + 1e-8) + 0.1 * before), atol=1e-6)
    trainer.save(tmp_path / "again.zip")
    with zipfile.ZipFile(tmp_path / "again.zip") as file:
        assert json.loads(file.read("optimizer_config.json"))["accBeta1"] == 0.9**62


@pytest.mark.parametrize(
    ("member", "content", "message"),
    [
        ("optimizer.safetensors", None, "without optimiser state"),
        ("training_run.json", b"[", "damaged"),
        ("training_run.json", b'{"version": 2}', "version 2"),
        ("optimizer_config.json", b"{}", "learningRate"),
    ],
)
def test_a_damaged_checkpoint_is_named(member, content, message, tmp_path):
    ng.Trainer(small_model()).save(tmp_path / "run.zip")
    file = ng.files.read_model(tmp_path / "run.zip")
    file.extras = {k: v for k, v in (file.extras | {member: content}).items() if v}
    ng.files.write_model(tmp_path / "run.zip", file)
    with pytest.raises(ng.FormatError, match=message):
        ng.Trainer.load(tmp_path / "run.zip", "cpu")


def test_divergence_leaves_the_last_good_checkpoint(tmp_path):
    trainer = ng.Trainer(small_model(text=True), 2)

    def spoil(entry):
        if entry.step == 5:
            np.asarray(trainer.model.parameters()["block_0_cProj"]).fill(np.nan)

    with pytest.raises(ng.DivergedError, match="step 6"):
        trainer.fit(
            DATA, 20, callbacks=[spoil], checkpoint=tmp_path / "run.zip", checkpoint_every=0
        )
    good = ng.Trainer.load(tmp_path / "run.zip", "cpu")
    assert good.steps_done == 5
    assert np.isfinite(good.resume(DATA).validation_loss)


def test_the_best_weights_are_kept():
    model = small_model()
    data, held_out = random_ids(model, 60), random_ids(model, 100, seed=1)
    history = ng.Trainer(model, 8, learning_rate=0.01).fit(
        data, 60, validation=held_out, keep_best=True
    )
    losses = {entry.step: entry.validation_loss for entry in history[:-1] if entry.validation_loss}
    assert history.kept_step == min(losses, key=losses.get) < 50
    assert history.validation_loss == pytest.approx(losses[history.kept_step])
    assert np.log(model.perplexity(held_out)) == pytest.approx(history.validation_loss)


@pytest.mark.parametrize("step", [6, 20])
def test_ctrl_c_during_a_validation_does_not_change_the_end(step, tmp_path, monkeypatch):
    whole, stopped = (ng.Trainer(small_model(text=True), 2) for _ in "12")
    whole.fit(DATA, 20, keep_best=True)
    loss = Validation.loss

    def interrupted(*arguments, **options):
        if stopped.steps_done == step:
            raise KeyboardInterrupt
        return loss(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Validation, "loss", interrupted)
        stopped.fit(DATA, 20, keep_best=True, checkpoint=tmp_path / "run.zip")
    assert stopped.model.history.steps == step
    resumed = ng.Trainer.load(tmp_path / "run.zip", "cpu")
    assert resumed.resume(DATA).kept_step is None
    assert same_weights(whole.model, resumed.model)


def test_an_unpacked_checkpoint_keeps_its_run(tmp_path):
    trainer = ng.Trainer(small_model(text=True), 2, "muon", dropout=0.1)
    trainer.fit(DATA, 2, checkpoint=tmp_path / "run.zip")
    shutil.unpack_archive(tmp_path / "run.zip", tmp_path / "run")
    unpacked = ng.Trainer.load(tmp_path / "run", "cpu")
    assert unpacked.options == trainer.options
    assert unpacked.resume(DATA, 3).steps == 3


def test_a_last_step_that_diverges_is_an_error():
    with pytest.raises(ng.DivergedError, match="weight norm of inf"):
        ng.Trainer(small_model(text=True), 2, learning_rate=1e30).fit(DATA, 1)


def test_a_run_follows_its_adapter_and_trains_nothing_else(tmp_path):
    model = small_model(text=True)
    model.create_lora("a")
    model.attach_lora("a")
    trainer = ng.Trainer(model, 2)
    with pytest.raises(ng.Error, match="no longer those of this run"):
        trainer.fit(DATA, 50, keep_best=True, callbacks=lambda entry: model.detach_lora())
    assert same_weights(model, small_model(text=True))
    model.rename_lora("a", "b")
    model.attach_lora("b")
    trainer.resume(DATA, callbacks=stop_at(7))
    trainer.save(tmp_path / "run.zip")
    assert ng.Trainer.load(tmp_path / "run.zip", "cpu").resume(DATA).steps == 50


def test_a_save_during_a_job_has_the_weights_of_one_step(tmp_path, monkeypatch):
    trainer, steps = ng.Trainer(small_model(text=True), 2), []

    def write(*arguments, **options):
        steps.append(trainer.steps_done)
        time.sleep(0.05)
        steps.append(trainer.steps_done)

    monkeypatch.setattr("nanogpt.model.gpt.write_model", write)
    job = trainer.start(DATA, 10**8)
    trainer.model.save(tmp_path / "model.zip")
    job.cancel()
    job.wait()
    assert steps[0] == steps[1]


def test_files_describe_the_last_training(tmp_path):
    trainer = ng.Trainer(small_model(text=True), 2)
    history = trainer.fit(DATA, 3, checkpoint=tmp_path / "run.zip")
    file = ng.files.read_model(tmp_path / "run.zip")
    expected = {"steps": 3, "learningRate": 1e-3, "batchSize": 2, "loss": history.loss}
    assert file.meta["training"] == expected
    log = json.loads(file.extras["training_log.json"])
    assert [entry["trainingMetrics"]["loss"] for entry in log] == [entry.loss for entry in history]


@pytest.mark.parametrize("count", [6, 40])
def test_a_few_short_conversations_get_enough_steps(count):
    talk = [{"role": "user", "content": "quick"}, {"role": "assistant", "content": "dog"}]
    model = small_model(text=True, block_size=512)
    assert 15 <= ng.finetune(model, [talk] * count, progress=False).history.steps <= 40


def test_budgets():
    trainer = ng.Trainer(small_model(), 2)
    ids = random_ids(trainer.model, 201)
    assert trainer.fit(ids, epochs=3, validation=None)[-1].step == 15
    assert trainer.fit(ids, 4, epochs=3, validation=None)[-1].step == 19
    history = trainer.fit(ids, seconds=0.2)
    assert history[-1].seconds >= 0.2
    assert history.validation_loss
    assert not history.interrupted


def test_an_epoch_visits_every_window_once_in_a_new_order():
    span = Span.of(tokenize(Documents(np.arange(1001)), None, 1001))
    batches = Batches(span, "data", None, 10, seed=1)
    first, second = (batches.take(100 * epoch, 100) for epoch in (0, 1))
    for ids, targets in first, second:
        np.testing.assert_array_equal(targets, ids + 1)
        assert len(np.unique(ids)) >= 995
    assert not np.array_equal(first[0] // 20, second[0] // 20)


def test_windows_begin_with_a_conversation():
    tokenizer = ng.CharTokenizer.train(TEXT)
    talks = [
        [{"role": "user", "content": "o" * n}, {"role": "assistant", "content": "dog"}]
        for n in range(1, 20)
    ]
    train, held_out = Span.of(tokenize(Documents(talks), tokenizer, 99)).split(0.2)
    batches = Batches(train, "data", tokenizer, 40, seed=0)
    ids, targets = batches.take(0, batches.per_epoch)
    assert (ids[:, 0] == tokenizer.bos_id).all()
    assert train.store.tokens[held_out.begin] == tokenizer.bos_id
    assert set(tokenizer.decode(targets[targets >= 10])) == set("dog")


@pytest.mark.one_tier
def test_metrics(device):
    model = small_model(device, text=True, n_layer=1, n_embd=16)
    entries = []
    ng.Trainer(model, 2, learning_rate=0).fit(
        DATA, 1, validation=DATA[:1], metrics=["accuracy", "statistics"], callbacks=entries.append
    )
    entry, weights = entries[0], weights_of(model)
    assert entry.perplexity == pytest.approx(np.exp(entry.loss))
    assert entry.weight_norm == pytest.approx(np.sqrt(sum((w**2).sum() for w in weights.values())))
    assert entry.gradient_norm == pytest.approx(
        np.linalg.norm([g.norm for g in entry.gradients.values()]), rel=1e-4
    )
    w = weights["block_0_cProj"]
    assert entry.weights["block_0_cProj"][:4] == pytest.approx(
        (w.mean(), w.std(), w.min(), w.max())
    )
    assert 0 <= entry.validation_accuracy < 0.2
    assert entry.tokens_per_second > 0


def test_accuracy_leaves_out_masked_targets():
    talk = [{"role": "user", "content": "quick"}, {"role": "assistant", "content": "dog"}]
    trainer = ng.Trainer(small_model(text=True, n_layer=1), 4, learning_rate=0.02)
    last = trainer.fit([talk] * 20, 40, metrics="accuracy")[-1]
    assert (last.accuracy, last.validation_accuracy) == (1, 1)


def test_a_job_pauses_for_sampling_and_ends_as_fit_does():
    plain, trainer = (ng.Trainer(small_model(text=True), 2, dropout=0.1) for _ in "12")
    plain.fit(DATA, 300)
    jobs = []
    job = trainer.start(
        DATA, 300, callbacks=[lambda entry: jobs and entry.step == 150 and jobs[0].pause()]
    )
    job.pause()
    jobs.append(job)
    assert job.state == "paused"
    assert job.progress == trainer.steps_done / 300
    with pytest.raises(ng.Error, match="job is paused"):
        trainer.fit(DATA)
    job.resume()
    assert job.wait()[-1].step == 150
    assert job.remaining > 0
    assert ng.Generator(trainer.model).generate("the", 3, ignore_eos=True).text
    job.resume()
    job.wait()
    assert (job.state, job.progress, job.remaining) == ("completed", 1, 0)
    assert same_weights(plain.model, trainer.model)


def test_a_job_can_be_cancelled_or_fail():
    trainer = ng.Trainer(small_model(text=True), 2)
    job = trainer.start(DATA, 10**8)
    job.cancel()
    assert job.wait().interrupted
    assert job.state == "cancelled"
    job = trainer.start(DATA, 5, callbacks=[lambda entry: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        job.wait()
    assert job.state == "error"


@pytest.mark.parametrize(
    ("available", "advice"),
    [(9e6, "accumulation=4, or a batch size of 16"), (1e5, "smaller model")],
)
def test_a_run_that_cannot_fit_is_refused_before_it_starts(available, advice, monkeypatch):
    trainer = ng.Trainer(small_model(text=True, n_layer=4, block_size=32), 64)
    monkeypatch.setattr(
        memory, "describe", lambda name: ng.Device(name, "", "cpu", int(available), ())
    )
    with pytest.raises(ng.OutOfMemoryError, match=rf"needs about [\d,]+ bytes.*{advice}"):
        trainer.fit(DATA)
    assert trainer.steps_done == 0
    with pytest.raises(ng.OutOfMemoryError, match="5,230,592 parameters need 20,922,368 bytes"):
        ng.GPT(ng.GPTConfig(), device="cpu")


@pytest.mark.parametrize("kind", ["cpu", "integrated", "discrete"])
def test_recipes_grow_with_the_data(kind):
    recipes = [choose_recipe(10**power // 2, kind) for power in range(4, 10)]
    sizes = [recipe.config.parameter_count for recipe in recipes]
    assert sizes[0] < 200_000 < sizes[-1]
    assert [recipe.bpe for recipe in recipes] == [False] * 3 + [True] * 3
    assert recipes[0].dropout > recipes[-1].dropout == 0
