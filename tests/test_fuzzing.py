"""What fuzzing has found, and that its targets still run."""

import json
import random

import fuzz_targets
import numpy as np
import pytest
from model_files import rezip

import nanogpt as ng
from nanogpt.training import checkpoint


@pytest.mark.parametrize("target", fuzz_targets.TARGETS.values())
def test_targets_survive_their_seeds_and_some_changes(target):
    rng = random.Random(0)
    for seed in fuzz_targets.seeds(target):
        fuzz_targets.run(target, seed)
        for _ in range(5):
            at = rng.randrange(1, len(seed) + 1)
            fuzz_targets.run(target, seed[:at] + rng.randbytes(6) + seed[at + 6 :])


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["precision"], 0, "precision is 0"),
        (["options", "accumulation"], 2**31, "accumulation must be from 1 to 65536"),
        (["options", "weight_decay"], 1e39, "must fit in float32"),
        (["history", 0, "seconds"], "", "must be real number"),
        (["plan", "elapsed"], None, "elapsed must be a number"),
        (["steps_done"], 2**31, "steps_done must be from 0"),
    ],
)
def test_values_in_a_checkpoint(place, value, message):
    members = next(form for form in fuzz_targets.model_forms() if checkpoint.RUN in form)
    run = container = json.loads(members[checkpoint.RUN])
    for key in place[:-1]:
        container = container[key]
    container[place[-1]] = value
    with pytest.raises(ng.FormatError, match=message):
        ng.Trainer.load(rezip(members | {checkpoint.RUN: json.dumps(run)}), "cpu")


def test_a_long_history_is_thinned_to_stay_readable(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "LONGEST_HISTORY", 10)
    trainer = ng.Trainer(ng.GPT(ng.GPTConfig(**fuzz_targets.SHAPE), device="cpu"), 2)
    history = trainer.fit(np.arange(480) % 48, 95)
    trainer.save(tmp_path / "run.zip")
    kept = ng.Trainer.load(tmp_path / "run.zip", "cpu").model.history.entries
    assert len(kept) <= 21 < len(history)
    assert [e for e in history if e.validation_loss] == [e for e in kept if e.validation_loss]
    assert kept[-1] == history[-1]
