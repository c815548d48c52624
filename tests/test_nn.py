"""ng.nn's activations, losses, norms and attention against PyTorch, with their gradients."""

import numpy as np
import pytest
from hypothesis import strategies as st
from strategies import assert_matches, examples, laid_out, shapes, tensors, values

import nanogpt as ng
from nanogpt import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional

pytestmark = pytest.mark.one_tier


def agree(device, draw, ours, theirs, *arrays):
    """In the result, and in each array's gradient."""
    inputs = [ng.asarray(draw(laid_out(x, device)), requires_grad=True) for x in arrays]
    others = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    y, expected = ours(*inputs), theirs(*others)
    assert_matches(y, expected.numpy(force=True), "float32", rtol=1e-4, atol=1e-5)
    seed = draw(values("float32", y.shape, finite=True))
    y.backward(seed)
    expected.backward(torch.tensor(seed, dtype=torch.float64))
    for t, other in zip(inputs, others, strict=True):
        assert_matches(t.grad, other.grad.numpy(force=True), "float32", rtol=1e-3, atol=1e-4)


def finite(draw, shape):
    return draw(values("float32", shape, finite=True))


ACTIVATIONS = {
    **{
        n: getattr(F, n) for n in ("relu", "relu6", "leaky_relu", "elu", "selu", "silu", "softplus")
    },
    "sigmoid": torch.sigmoid,
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "softmax": lambda x: F.softmax(x, -1),
    "log_softmax": lambda x: F.log_softmax(x, -1),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@examples(cpu=15, vulkan=2)
def test_activations(device, draw, name):
    shape = draw(shapes(min_dims=int("softmax" in name)))
    agree(device, draw, getattr(nn, name), ACTIVATIONS[name], finite(draw, shape))
    array, t = draw(tensors(device, shape=shape))
    expected = ACTIVATIONS[name](torch.tensor(array))
    assert_matches(getattr(nn, name)(t), expected.numpy(), rtol=1e-4)


@examples(cpu=10, vulkan=2)
def test_prelu(device, draw):
    x, slopes = finite(draw, (2, 3, draw(st.integers(0, 5)))), finite(draw, (3,))
    agree(device, draw, lambda x, s: nn.prelu(x, s[:, None]), F.prelu, x, slopes)


def reduce(losses, reduction):
    return losses if reduction == "none" else getattr(losses, reduction)()


LOSSES = {
    "absolute_loss": F.l1_loss,
    "squared_loss": F.mse_loss,
    "huber_loss": F.huber_loss,
    "sigmoid_cross_entropy": F.binary_cross_entropy_with_logits,
    "hinge_loss": lambda x, y, reduction: reduce(F.relu(1 - x * (2 * (y > 0) - 1)), reduction),
    "cosine_loss": lambda x, y, reduction: reduce(1 - F.cosine_similarity(x, y, -1), reduction),
    "log_loss": F.binary_cross_entropy,
    "cross_entropy": lambda x, y, reduction: reduce(-(y * F.log_softmax(x, -1)).sum(-1), reduction),
}


@pytest.mark.parametrize("name", LOSSES)
@examples(cpu=15, vulkan=2)
def test_losses(device, draw, name):
    shape = (*draw(shapes(max_dims=2)), 3)
    x, y = finite(draw, shape), np.sin(finite(draw, shape)).round() ** 2
    x = 0.5 + np.sin(x) / 2.1 if name == "log_loss" else x + 0.01 * (name == "cosine_loss")
    y += name == "cosine_loss"
    how = {"reduction": draw(st.sampled_from(["mean", "sum", "none"]))}
    target = torch.tensor(y, dtype=torch.float64)
    ours, theirs = getattr(nn, name), LOSSES[name]
    agree(device, draw, lambda x: ours(x, y, **how), lambda x: theirs(x, target, **how), x)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@examples(cpu=5, vulkan=1)
def test_cross_entropy_of_class_numbers(device, draw, reduction):
    labels = np.array([2, -1, 0, 6])
    how = {"reduction": reduction, "label_smoothing": draw(st.sampled_from([0.1, 0]))}
    agree(
        device,
        draw,
        lambda x: nn.cross_entropy(x, ng.asarray(labels, device=device), **how),
        lambda x: F.cross_entropy(x, torch.tensor(labels), ignore_index=-1, **how),
        finite(draw, (4, 7)),
    )


def test_a_target_must_have_the_predictions_shape():
    with pytest.raises(ValueError, match=r"\(3, 1\), the target \(3,\)"):
        nn.squared_loss(ng.zeros((3, 1), device="cpu"), [1, 2, 3])


@pytest.mark.parametrize("training", [True, False])
@examples(cpu=10, vulkan=2)
def test_batch_norm(device, draw, training):
    x = finite(draw, (4, 3, *draw(shapes(max_dims=2, min_side=1))))
    start = [finite(draw, (3,)), finite(draw, (3,)) ** 2 + 0.5]
    ours = [ng.asarray(s, device=device, copy=True) for s in start]
    theirs = [torch.tensor(s, dtype=torch.float64) for s in start]
    agree(
        device,
        draw,
        lambda x, *rest: nn.batch_norm(x, *ours, *rest, training=training),
        lambda x, *rest: F.batch_norm(x, *theirs, *rest, training=training),
        x,
        *(finite(draw, (3,)) for _ in range(2)),
    )
    for t, other in zip(ours, theirs, strict=True):
        assert_matches(t, other.numpy(), "float32")


def test_dropout_is_fresh_in_each_replay_and_follows_the_seed(device):
    x = ng.asarray(np.ones(4000, np.float32), device=device, requires_grad=True)
    ng.random.seed(3)
    first = nn.dropout(x, 0.25)
    ng.sum(first).backward()
    assert_matches(x.grad, first.numpy())
    assert set(first.tolist()) == {0, np.float32(4 / 3)}
    assert abs(float(ng.mean(first)) - 1) < 0.05
    compiled = ng.compile(lambda: nn.dropout(x, 0.25))
    ng.random.seed(3)
    assert compiled().tolist() == first.tolist() != compiled().tolist()
    assert nn.dropout(x, training=False) is x


@examples(cpu=10, vulkan=2)
def test_rope(device, draw):
    positions = np.arange(5) + draw(st.sampled_from([0, 1000]))
    turn = torch.tensor(np.exp(1j * positions[:, None] * 100.0 ** -(np.arange(3) / 3)))

    def theirs(x):
        return torch.view_as_real(torch.view_as_complex(x.reshape(2, 5, 3, 2)) * turn).flatten(2)

    agree(device, draw, lambda x: nn.rope(x, positions, base=100), theirs, finite(draw, (2, 5, 6)))


@pytest.mark.parametrize("kind", ["plain", "causal", "bool", "float"])
@examples(cpu=10, vulkan=2)
def test_scaled_dot_product_attention(device, draw, kind):
    queries, keys = 5, draw(st.sampled_from([5, 3]))
    q, k, v = (finite(draw, (2, 3, n, 4)) / 3 for n in (queries, keys, keys))
    mask = finite(draw, (queries, keys))
    mask = {"bool": (mask > 0) & (np.arange(queries) > 0)[:, None], "float": mask}.get(kind)
    other = None if mask is None else torch.tensor(mask if kind == "bool" else mask.astype(float))
    agree(
        device,
        draw,
        lambda *qkv: nn.scaled_dot_product_attention(*qkv, mask, causal=kind == "causal"),
        lambda *qkv: F.scaled_dot_product_attention(*qkv, other, is_causal=kind == "causal"),
        q,
        k,
        v,
    )
