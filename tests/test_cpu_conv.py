"""The ways that the CPU cuts up a stage of convolutions: bands, batches and slices of channels."""

import hashlib

import numpy as np
import pytest
from test_conv import CASES, TOLERANCE, Case, down, make_stage, pad_channels, up
from test_cpu import TIERS, before_guard_page, cpu, in_new_process
from unet_formulas import stage_formula

from nanogpt import _core

CUT_CASES = [
    up(198, 210, 3, 5, 17, 6, 3),  # rings that wrap, and a last strip of a few tiles
    Case(19, 1101, (3, 4, 5, 6)),  # bands of one row of tiles
    down(2402, 10, 2, 3, 5),  # batches that span many rows
    up(6, 10, 20, 40, 112, 80),  # fewer batches than threads
]


def checked_result(case):
    rng = np.random.default_rng(0)
    stage, layers = make_stage(case, "float32", "cpu", rng)
    shrink = 2 if case.upsample else 1
    x = rng.random((case.height // shrink, case.width // shrink, case.channels[0]), np.float32)
    skip = rng.random((case.height, case.width, case.skip), np.float32)
    inputs = [cpu(before_guard_page(pad_channels(a))) if a.size else None for a in (x, skip)]
    ours = _core.conv(stage, *inputs).numpy()
    wanted = stage_formula(layers, x, skip, case.upsample, case.pool)
    assert wanted.any()
    error = np.abs(ours - pad_channels(wanted, ours.shape[2])).max()
    assert error <= TOLERANCE["float32"] * wanted.max(), case
    return ours


def print_digest_of_cut_stages():
    results = [checked_result(case).tobytes() for case in CUT_CASES]
    print(hashlib.sha256(b"".join(results)).hexdigest())


def test_bits_do_not_depend_on_the_thread_count():
    assert len({in_new_process(print_digest_of_cut_stages, threads) for threads in (1, 3, 16)}) == 1


def check_stages():
    narrow = [Case(6, 10, (7, 2), skip=19, upsample=True, pool=pool) for pool in (False, True)]
    for case in CASES + CUT_CASES + narrow:
        checked_result(case)


@pytest.mark.parametrize("tier", TIERS)
def test_every_tier_is_right_and_reads_nothing_past_its_inputs(tier):
    in_new_process(check_stages, threads=2, tier=tier)


def test_channels_too_many_for_a_whole_batch():
    checked_result(Case(8, 96, (1024, 5), skip=1024))
