"""ng.compile must give what the function itself gives."""

import types

import numpy as np
import pytest
from small_models import random_ids, small_model

import nanogpt as ng
from nanogpt import _core


def test_it_records_once_for_each_shape(device):
    shapes = []

    @ng.compile
    def function(x, pair, *, scale):
        shapes.append(x.shape)
        return {"sum": ng.nn.gelu(x) * scale + pair[0], "both": (x, pair[1])}

    results = []
    for size, value in [(3, 1), (3, 2), (5, 3), (3, 4)]:
        x = ng.full(size, value, dtype="float32", device=device)
        results.append((function(x, (x * 2, "tag"), scale=3), ng.nn.gelu(x) * 3 + x * 2))
    assert shapes == [(3,), (5,)]
    for ours, eager in results:  # later calls have not overwritten earlier results
        np.testing.assert_array_equal(ours["sum"].numpy(), eager.numpy())
        assert ours["both"][1] == "tag"
    assert function(x, (x, "tag"), scale=0)["sum"].numpy().tolist() == [4] * 3


@pytest.mark.parametrize("clear", ["before", "after", "never", "outside"])
def test_a_training_step_matches_eager(clear, device):
    def run(wrap):
        w = ng.asarray(np.eye(3, dtype=np.float32), device=device, requires_grad=True)

        @wrap
        def step(x):
            nonlocal w
            if clear == "before":
                w.grad = None
            loss = ng.mean(ng.nn.gelu(x @ w))
            loss.backward()
            with ng.no_grad():
                w -= 0.5 * w.grad
            if clear == "after":
                w.grad = None
            return loss

        losses = []
        for i in range(4):
            losses.append(float(step(ng.full((2, 3), i + 1.0, device=device))))
            if clear == "outside" and i == 1:
                w.grad = None
        return losses, w.numpy().tolist(), w.grad is None or w.grad.numpy().tolist()

    assert run(ng.compile) == run(lambda function: function)


def test_changes_to_arguments_and_constants(device):
    @ng.compile
    def bump(x):
        total = ng.asarray([1.0], device=device)
        total += x
        x += total

    x = ng.zeros(1, device=device)
    for _ in range(3):
        bump(x)
    assert x.item() == 7


def test_a_model_takes_numpy_ids_and_checks_them_at_each_call(device):
    model = small_model(device)
    loss = ng.compile(lambda ids: model.loss(ids[0], ids[1]))
    loss_of = ng.compile(model.loss)
    for seed in (0, 1):
        ids = random_ids(model, 2, 3, 5, seed=seed)
        assert float(loss_of(*ids)) == float(loss(ids)) == pytest.approx(float(model.loss(*ids)))
    with pytest.raises(ValueError, match="token id 53"):
        loss_of(np.full((3, 5), 53), ids[1])


def test_reading_a_value_while_recording_is_an_error(device):
    kept, outside = [], ng.ones(1, device=device)

    def peek(x):
        kept.append(x + 1)
        return float(outside)

    with pytest.raises(ng.Error, match=r"inside ng\.compile"):
        ng.compile(peek)(outside)
    with pytest.raises(ng.Error, match="recording that failed"):
        kept[0] + 1
    assert (outside + 1).item() == 2


def test_the_planner_reuses_memory_and_drops_unused_work(device):
    x = ng.ones(1024, device=device)

    def chain():
        y = x
        for _ in range(200):
            ng.ones((1024, 1024), device=device)
            y = y + 1
        return y

    program, y = _core.record(chain)
    program.run()
    assert (y.numpy() == 201).all()
    assert program.arena_bytes < 50 * 4096


@pytest.mark.parametrize("requires_grad", [False, True])
def test_replacing_an_outside_tensor_is_an_error(requires_grad):
    state = {"w": ng.asarray([1.0, 2.0], device="cpu", requires_grad=requires_grad)}

    def step():
        if requires_grad:
            ng.sum(state["w"] ** 2).backward()
        with ng.no_grad():
            state["w"] = state["w"] - 0.1

    with pytest.raises(ng.Error, match="in place"):
        ng.compile(step)()


def test_a_gradient_that_was_read_outlives_the_next_call(device):
    w = ng.asarray([1.0, 2.0], device=device, requires_grad=True)

    @ng.compile
    def slope(x):
        w.grad = None
        inner = ng.asarray(x, requires_grad=True)
        ng.sum(w * inner).backward()
        return inner.grad

    assert slope(ng.full(2, 3.0, device=device)).tolist() == [1, 2]
    first = w.grad
    slope(ng.full(2, 4.0, device=device))
    assert (first.tolist(), w.grad.tolist()) == ([3, 3], [4, 4])


def test_what_a_replay_would_get_wrong_is_refused(device):
    def bump(a, b):
        a += 1
        return b

    x = ng.zeros(1, device=device)
    for function, arguments in [
        (lambda a, b: bump(a, b + 0), (x, x[None])),
        (lambda a: bump(a, x + 0), (x,)),
        (lambda b: bump(x, b + 0), (x,)),
    ]:
        with pytest.raises(ValueError, match="shares memory"):
            ng.compile(function)(*arguments)
    halves = ng.zeros(2, device=device)
    ng.compile(bump)(halves[:1], halves[1:])
    assert halves.tolist() == [1, 0]
    with pytest.raises(TypeError, match="SimpleNamespace"):
        ng.compile(lambda a: types.SimpleNamespace(twice=2 * a))(x)
    if device != "cpu":
        with pytest.raises(ng.Error, match="cannot move"):
            ng.compile(lambda a: bump(a, a).to("cpu"))(x)
    assert x.item() == 0
