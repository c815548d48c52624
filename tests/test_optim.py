"""ng.optim against PyTorch's optimisers."""

import numpy as np
import pytest
from small_models import TEXT

import nanogpt as ng

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.one_tier

SHAPES = [(5, 3), (3,), (), (2, 3, 2, 2)]
CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("AdamW", {}),
    ("AdamW", {"betas": (0.8, 0.9), "weight_decay": 0.5}),
]


def parameters(device):
    """The first is column-major, and the last has its axes out of order."""
    arrays = [np.random.default_rng(0).standard_normal(s[::-1], np.float32) for s in SHAPES]
    return [
        ng.asarray(ng.asarray(np.array(x), device=device).T, requires_grad=True) for x in arrays
    ]


def stepper(optimizer, weights, library):
    def step():
        optimizer.zero_grad()
        sum(library.sum(library.sin(3 * w)) for w in weights).backward()
        optimizer.step()

    return step


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_steps_match_pytorch(device, name, options, compiled):
    ours = parameters(device)
    theirs = [torch.tensor(w.numpy(), requires_grad=True) for w in ours]
    optimizer = getattr(ng.optim, name)(ours, learning_rate=0.05, **options)
    peer = getattr(torch.optim, name)(theirs, lr=0.05, **options)
    step = (ng.compile if compiled else lambda f: f)(stepper(optimizer, ours, ng))
    for rate in 0.05, 0.05, 0.01, 0.02:
        optimizer.learning_rate = peer.param_groups[0]["lr"] = rate
        step()
        stepper(peer, theirs, torch)()
    for w, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(w.numpy(), other.detach(), atol=2e-5)


def test_muon_moves_filters_along_orthogonal_directions(device):
    ours = parameters(device)
    before = [w.numpy().copy() for w in ours]
    stepper(ng.optim.Muon(ours, 0.1, adamw=ours[:1], weight_decay=0), ours, ng)()
    moves = [(start - w.numpy()) / 0.1 for start, w in zip(before, ours, strict=True)]
    np.testing.assert_allclose(np.abs(moves[0]), 1, atol=1e-3)
    left, _, right = np.linalg.svd(ours[-1].grad.numpy().reshape(2, 12), full_matrices=False)
    stretches = left.T @ moves[-1].reshape(2, 12) @ right.T / (0.2 * 12**0.5)
    np.testing.assert_allclose(stretches, np.diag(np.diag(stretches)), atol=1e-3)
    assert (abs(np.diag(stretches) - 1) < 0.35).all()


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Muon"])
def test_skipping_and_resuming(name):
    first, second = parameters("cpu"), parameters("cpu")
    options = {"momentum": 0.5} if name == "SGD" else {}
    one, other = (getattr(ng.optim, name)(w, clip_norm=0.5, **options) for w in (first, second))
    stepper(one, first, ng)()
    assert float(one.grad_norm) == pytest.approx(
        sum(float(ng.sum(w.grad**2)) for w in first) ** 0.5
    )
    other.load_state_dict(one.state_dict())
    with ng.no_grad():
        for w, copy in zip(first, second, strict=True):
            copy[...] = w
    first[1].grad *= np.nan
    one.step()
    stepper(one, first, ng)()
    stepper(other, second, ng)()
    assert [w.tolist() for w in first] == [w.tolist() for w in second]


def test_mistakes_are_named():
    w = parameters("cpu")
    with pytest.raises(ValueError, match="parameter b must be"):
        ng.optim.SGD({"a": w[0], "b": w[1] * 2})
    with pytest.raises(TypeError, match="no_decay must hold the parameters themselves, not 'a'"):
        ng.optim.AdamW({"a": w[0]}, no_decay=["a"])
    with pytest.raises(TypeError, match="float32, not float16"):
        ng.optim.SGD([ng.asarray([1.0], dtype="float16", device="cpu", requires_grad=True)])
    with pytest.raises(ng.Error, match="backward"):
        ng.optim.SGD(w).step()
    with pytest.raises(ng.Error, match="outside"):
        ng.compile(lambda: ng.optim.AdamW(w))()
    with pytest.raises(ValueError, match="'0/0' has shape None"):
        ng.optim.AdamW(w).load_state_dict(ng.optim.SGD(w).state_dict())


def test_a_trainer_takes_sgd_and_resumes_it(tmp_path):
    config = ng.GPTConfig(vocab_size=256, block_size=16, n_layer=1, n_head=2, n_embd=16)
    ids = np.frombuffer(TEXT[:64].encode(), np.uint8).reshape(4, 16)
    trainer = ng.Trainer(ng.GPT(config, device="cpu"), optimizer="sgd", learning_rate=0.1)
    losses = [float(trainer.step(ids[:, :-1], ids[:, 1:])) for _ in range(20)]
    assert losses[-1] < losses[0] - 1
    trainer.save(tmp_path / "run.zip")
    both = trainer, ng.Trainer.load(tmp_path / "run.zip", device="cpu")
    ours, resumed = ([float(t.step(ids[:, :-1], ids[:, 1:])) for _ in range(2)] for t in both)
    assert ours == resumed


def test_sgd_learns_with_the_defaults_of_train():
    options = {"optimizer": "sgd", "batch_size": 4, "device": "cpu", "progress": False}
    history = ng.train([TEXT * 9], 60, **options).history
    assert history.validation_loss < history[0].loss / 2
