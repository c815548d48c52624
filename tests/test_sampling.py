"""The sampling kernel against the exact distribution."""

import formulas
import numpy as np
import pytest

import nanogpt as ng
from nanogpt import _core
from nanogpt.generation.options import SAMPLER, Options


def draw(logits, count, device, seen=(), streams=16, **options):
    """[streams, count] tokens."""
    settings = Options(**{"seed": 5} | options)
    flags = np.zeros((streams, -(-len(logits) // 32) * 32), bool)
    flags[:, list(seen)] = True
    state = [
        np.array([settings.sampler(i) for i in range(streams)], SAMPLER).view(np.int32),
        np.packbits(flags, axis=1, bitorder="little").view(np.int32),
        *(np.zeros((streams, size), np.int32) for size in (1, 1, count)),
    ]
    state = [ng.asarray(array, device=device) for array in state]
    rows = ng.asarray(np.tile(np.float32(logits), (streams, 1)), device=device)
    _core.record(lambda: _core.sample(rows.copy(), *state))[0].run(count)
    assert (state[2].numpy() == count).all()
    return state[4].numpy()


CUTS = [
    {},
    {"temperature": 0.6, "top_k": 9},
    {"top_p": 0.8},
    {"temperature": 1.5, "top_k": 40, "top_p": 0.9, "min_p": 0.05},
]


@pytest.mark.parametrize("options", CUTS, ids=str)
@pytest.mark.parametrize(("vocab", "count"), [(37, 128), (2000, 32), (50257, 12)])
def test_frequencies_pass_a_chi_square_test(vocab, count, options, device):
    logits = np.random.default_rng(vocab).normal(size=vocab).astype(np.float32) * 2
    p = formulas.sampling_distribution(logits.astype(float), **options)
    tokens = draw(logits, count, device, **options).ravel()
    assert (p[tokens] > 0).all()

    # Bins of about equal probability, from the likeliest tokens to the rarest.
    order = np.argsort(-p)
    bins = np.empty(vocab, int)
    bins[order] = np.minimum((np.cumsum(p[order]) - p[order]) * 12, 11)
    expected = np.bincount(bins, p * len(tokens), 12)
    observed = np.bincount(bins[tokens], minlength=12)
    used = expected > 0
    assert ((observed - expected)[used] ** 2 / expected[used]).sum() < 31.3  # 0.1% at 11 degrees

    # Each draw is also where its own random number points.
    uniform = np.concatenate([formulas.uniform([5 + i, 0], 0, count) for i in range(16)])
    assert (np.abs(np.cumsum(p)[tokens] - p[tokens] / 2 - uniform) <= p[tokens] / 2 + 1e-4).all()


@pytest.mark.parametrize(
    "options",
    [{"temperature": 0}, {"temperature": 1e-5}, {"top_k": 1}, {"top_p": 1e-9}, {"min_p": 1}],
    ids=str,
)
def test_ways_to_be_greedy(options, device):
    logits = np.random.default_rng(0).normal(size=3001) * 30
    assert (draw(logits, 2, device, streams=2, **options) == logits.argmax()).all()


def test_seed_0_is_as_random_as_any(device):
    assert draw(np.zeros(2000), 1, device, streams=1, seed=0)[0, 0] > 0


def test_the_repetition_penalty_counts_the_prompt_and_new_tokens(device):
    logits = np.full(70, -9.0)
    logits[[69, 33, 2, 4]] = 4, 3, 2.5, -1
    tokens = draw(logits, 4, device, [33], 1, temperature=0, repetition_penalty=2)
    assert tokens.tolist() == [[69, 2, 69, 69]]
    tokens = draw(logits - 5, 3, device, [], 1, temperature=0, repetition_penalty=3)
    assert tokens.tolist() == [[69, 33, 2]]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("temperature", [0, 1])
def test_broken_logits_are_flagged(bad, temperature, device):
    assert (draw([0, 1, bad, 2], 1, device, temperature=temperature) == -1).all()
