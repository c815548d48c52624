"""ng.image against PyTorch and plain formulas."""

import numpy as np
import pytest
from hypothesis import strategies as st
from strategies import assert_matches, examples, tensors
from test_nn import agree, finite

import nanogpt as ng
from nanogpt import image

torch = pytest.importorskip("torch")
F = torch.nn.functional

pytestmark = pytest.mark.one_tier
SIZES = st.tuples(st.integers(1, 9), st.integers(1, 9))


def channels_last(function):
    return lambda x, *rest: function(x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)


@pytest.mark.parametrize("how", ["bilinear", "corners", "nearest-exact"])
@examples(cpu=25, vulkan=2)
def test_resize(device, draw, how):
    x, size = finite(draw, (draw(st.sampled_from([2, 0])), *draw(SIZES), 3)), draw(SIZES)
    corners = {"align_corners": True} if how == "corners" else {}
    mode = "bilinear" if corners else how
    agree(
        device,
        draw,
        lambda x: image.resize(x, size, method=mode.removesuffix("-exact"), **corners),
        channels_last(lambda x: F.interpolate(x, size, mode=mode, **corners)),
        x,
    )


def test_types_and_axes(device):
    grey = ng.asarray(np.array([[0, 200]], np.uint8), device=device)
    assert_matches(image.resize(grey, (1, 4)), [[0, 50, 150, 200]], "float32")
    assert_matches(image.resize(grey, (2, 3), method="nearest"), [[0, 200, 200]] * 2, "uint8")
    assert_matches(image.rotate(grey, np.pi, method="nearest"), [[200, 0]], "uint8")
    assert_matches(image.resize(grey / 0, (1, 2)), [[np.nan, np.inf]], "float32")
    rgb = image.grayscale_to_rgb(grey[..., None])
    assert_matches(image.rgb_to_grayscale(rgb), [[[0], [200]]], "uint8")
    assert_matches(image.rgb_to_grayscale(rgb * [1.0, 0, 0]), [[[0], [59.8]]], "float32")
    with pytest.raises(ValueError, match="'cubic'"):
        image.resize(grey, (2, 2), method="cubic")


def sampled(x, across, down, padding):
    grid = torch.stack([(2 * across + 1) / x.shape[3], (2 * down + 1) / x.shape[2]], -1) - 1
    return F.grid_sample(x, grid, padding_mode=padding, align_corners=False)


@pytest.mark.parametrize(
    ("edges", "padding"), [("constant", "zeros"), ("nearest", "border"), ("reflect", "reflection")]
)
@examples(cpu=10, vulkan=1)
def test_transform(device, draw, edges, padding):
    x, size = finite(draw, (2, *draw(SIZES), 2)), draw(SIZES)
    noise = np.random.default_rng(draw(st.integers(0, 99))).normal(size=(2, 3, 3))
    matrices = np.float32(np.eye(3) + noise * [[0.3, 0.3, 2], [0.3, 0.3, 2], [0.01, 0.01, 0]])
    rows, columns = np.indices(size)
    points = torch.tensor(np.stack([columns, rows, rows * 0 + 1.0]))

    def theirs(x, matrices):
        across, down, w = torch.einsum("nij,jyx->inyx", matrices, points)
        return sampled(x, across / w, down / w, padding)

    ours = lambda x, m: image.transform(x, m, size, edges=edges)  # noqa: E731
    agree(device, draw, ours, channels_last(theirs), x / 9, matrices)


@examples(cpu=5, vulkan=1)
def test_quarter_turns_and_wrapping(device, draw):
    array, t = draw(tensors(device, shape=(2, 5, 5, 3), finite=True))
    turned = [np.rot90(array[0]), np.rot90(array[1], -1)]
    assert_matches(image.rotate(t, [np.pi / 2, -np.pi / 2]), turned, atol=1e-4)
    shift = [[1, 0, -7], [0, 1, 1], [0, 0, 1]]
    assert_matches(image.transform(t, shift, edges="wrap"), np.roll(array, (-1, 7), (1, 2)))
    assert set(image.transform(t, shift, fill=0.5).ravel().tolist()) == {0.5}


@examples(cpu=10, vulkan=1)
def test_crop_and_resize(device, draw):
    x, which = finite(draw, (2, 6, 7, 2)), [1, 0, 1]
    boxes = np.random.default_rng(draw(st.integers(0, 99))).uniform(-0.2, 1.2, (3, 4))

    def theirs(x, boxes):
        top, left, bottom, right = boxes.T[..., None, None]
        down = torch.lerp(top, bottom, torch.linspace(0, 1, 4).double()[:, None]) * 5
        across = torch.lerp(left, right, torch.linspace(0, 1, 3).double()) * 6
        inside = (down >= 0) & (down <= 5) & (across >= 0) & (across <= 6)
        crops = sampled(x[which], *torch.broadcast_tensors(across, down), "border")
        return torch.where(inside[:, None], crops, 9)

    ours = lambda x, b: image.crop_and_resize(x, b, (4, 3), which, fill=9)  # noqa: E731
    agree(device, draw, ours, channels_last(theirs), x, np.float32(boxes))
    whole = image.crop_and_resize(ng.asarray(x[0], device=device), [[0, 0, 1, 1]], (6, 7))
    assert_matches(whole, x[:1], atol=1e-4)


def test_otsu(device):
    random = np.random.default_rng(0)
    pixels = np.uint8(
        np.append(random.normal(70, 15, 500), random.normal(160, 25, 300)).clip(0, 255)
    )

    def within_classes(level):
        return sum(
            part.var() * part.size for part in (pixels[pixels <= level], pixels[pixels > level])
        )

    best = min(np.unique(pixels)[:-1], key=within_classes)
    t = ng.asarray(pixels.reshape(20, 40), device=device)
    assert float(image.otsu(t)) == best
    assert_matches(image.threshold(t, inverted=True).ravel(), pixels <= best)
    floats = ng.asarray([0.1, 0.2, np.nan, 0.8, np.inf, 0.9], device=device)
    assert ng.compile(image.threshold)(floats).tolist() == [False] * 3 + [True] * 3
    assert not image.threshold(ng.ones((2, 2), device=device)).any()


def test_non_max_suppression(device):
    rows = [[0, 0, 1, 1], [1, 1.1, 0, 0.1], [0, 10, 1, 11], [0, 10.5, 1, 11.5], [5, 5, 5, 5]]
    boxes, scores = ng.asarray(rows, device=device), [0.75, 0.9, 0.95, 0.5, 0.3]
    assert_matches(image.non_max_suppression(boxes, scores), [2, 1, 3, 4])
    assert_matches(image.non_max_suppression(boxes, scores, 0.3, score_threshold=0.4), [2, 1])
    assert_matches(image.non_max_suppression(boxes, scores, max_boxes=1), [2])
    assert image.non_max_suppression([], []).shape == (0,)
    indices, lowered = image.soft_non_max_suppression(boxes, scores)
    assert_matches(indices, [2, 1, 3, 4, 0])
    expected = [0.95, 0.9, 0.5 * np.exp(-2 / 9), 0.3, 0.75 * np.exp(-2 * (0.9 / 1.1) ** 2)]
    assert_matches(lowered, expected, "float32")
