"""Files that released versions wrote, which every later one must open whole, with the same results.

Each folder in saved/ holds a model and a stopped run, both trained on its text.txt, and what that
version computed from them. Add a folder when the format changes; never change one.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import nanogpt as ng
from nanogpt.files import read_model

FOLDERS = sorted(Path(__file__).with_name("saved").iterdir())
PROMPT = "The ferry leaves"

pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def sums(model):
    return np.array(
        [np.abs(t.numpy()).sum(dtype=float) for _, t in sorted(model.parameters().items())]
    )


def model_results(folder):
    model, file = ng.load(folder / "model.zip", "cpu"), read_model(folder / "model.zip")
    ids = model.tokenizer.encode(PROMPT)
    return {
        "labels": [file.meta["name"], model.metadata, file.extras["notes.json"].decode()],
        "adapters": [model.list_loras(), model.attached_lora],
        "ids": ids,
        "weights": sums(model),
        "logits": model([ids]).numpy()[0, -1].astype(float),
        "text": ng.Generator(model).generate(PROMPT, 8, temperature=0).text,
    }


def checkpoint_results(folder):
    trainer = ng.Trainer.load(folder / "checkpoint.zip", "cpu")
    results = {
        "settings": [trainer.steps_done, trainer.batch_size, trainer.learning_rate],
        "weights": sums(trainer.model),
        "losses": np.array([entry.loss for entry in trainer.model.history]),
    }
    history = trainer.resume([(folder / "text.txt").read_text("utf-8")])
    return results | {
        "resumed losses": np.array([entry.loss for entry in history]),
        "resumed weights": sums(trainer.model),
    }


def assert_as_recorded(results, folder, name):
    recorded = json.loads((folder / "results.json").read_bytes())[name]
    assert results.keys() == recorded.keys()
    for key, value in results.items():
        if isinstance(value, np.ndarray):
            np.testing.assert_allclose(value, recorded[key], rtol=1e-4, atol=1e-4, err_msg=key)
        else:
            assert value == recorded[key], key


def test_the_model(folder):
    assert_as_recorded(model_results(folder), folder, "model")


def test_the_checkpoint(folder):
    assert_as_recorded(checkpoint_results(folder), folder, "checkpoint")
