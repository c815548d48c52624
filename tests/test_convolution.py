"""ng.nn's convolutions and pooling against PyTorch's in float64, with their gradients."""

import numpy as np
import pytest
from hypothesis import strategies as st
from strategies import examples, holds, tensors

import nanogpt as ng

torch = pytest.importorskip("torch")

# Of the largest result. Winograd's transforms double the error of a plain sum.
ROUNDING = {"float32": 2e-6, "float32 in tiles": 4e-6, "float16": 2e-3, "bfloat16": 2e-2}


@pytest.fixture(autouse=True)
def _one_torch_thread():
    """Its threads spin while they wait, which on these sizes is most of the time."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def assert_close(t, expected, precision, term):
    """A few results may all be sums that cancel, so the scale is at least that of a `term`."""
    assert t.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=term)
    actual = t.astype("float32").numpy()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=ROUNDING[precision] * largest)


def compare(name, operands, options, precision="float32", make_gradient=None, checked=slice(None)):
    """Runs both libraries' function on the tensors, forward and then backward."""
    ours = [t.detach() for t in operands]
    for t in ours:
        t.requires_grad = True
    theirs = [as_torch(t).requires_grad_() for t in operands]
    y = getattr(ng.nn, name)(*ours, **options)
    expected = getattr(torch.nn.functional, name)(*theirs, **options)
    assert y.dtype == operands[0].dtype
    term = 9 if len(operands) > 1 and make_gradient else 0  # a product of two drawn numbers
    assert_close(y, expected.detach().numpy(), precision, term)

    dy = make_gradient(y.shape) if make_gradient else normal(y.shape, y.device, y.dtype)
    y.backward(dy)
    expected.backward(as_torch(dy))
    for t, reference in list(zip(ours, theirs, strict=True))[checked]:
        assert t.grad.dtype == t.dtype
        assert_close(t.grad, reference.grad.numpy(), precision, term)


def as_torch(t):
    return torch.from_numpy(t.astype("float32").numpy().astype(np.float64, order="C"))


def normal(shape, device, dtype="float32"):
    values = np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)
    return ng.asarray(values, dtype=dtype, device=device)


def channels_last(t):
    axes = [0, *range(2, t.ndim), 1]
    stored = ng.asarray(np.ascontiguousarray(t.numpy().transpose(axes)), device=t.device)
    return ng.permute_dims(stored, np.argsort(axes).tolist())


def per_axis(draw, rank, *choices):
    return draw(st.tuples(*[st.sampled_from(choices)] * rank))


def draw_batch(draw):
    return draw(st.sampled_from([(2,), (1,), (3,), (), (0,)]))


def draw_sizes(draw, least):
    more = per_axis(draw, len(least), 3, 0, 1, 6, *([17] if len(least) < 3 else []))
    return tuple(max(int(a), 1) + b for a, b in zip(least, more, strict=True))


def finite(draw, device):
    return lambda shape: draw(tensors(device, shape=shape, finite=True))[1]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("transposed", [False, True])
@examples(cpu=60, vulkan=3)
def test_convolutions(device, draw, transposed):
    rank, groups = draw(st.sampled_from([2, 1, 3])), draw(st.sampled_from([1, 2, 5, 1]))
    inputs, outputs = per_axis(draw, 2, 3, 1, 1, 4, 18)
    taps, stride = per_axis(draw, rank, 3, 1, 2, 4), per_axis(draw, rank, 2, 1, 1, 3, 4)
    dilation, padding = per_axis(draw, rank, 1, 1, 2, 3, 6), per_axis(draw, rank, 1, 0, 2, 5)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    shortfall = (np.array(taps) - 1) * dilation + 1 - 2 * np.array(padding)
    if transposed:
        limits = np.maximum(stride, dilation)
        options["output_padding"] = tuple((per_axis(draw, rank, 0, 1, 5) % limits).tolist())
        sizes = draw_sizes(draw, -shortfall // stride + 2)
        weight_shape = (groups * inputs, outputs, *taps)
    else:
        if draw(st.integers(0, 4)) == 4:
            options |= {"padding": "same", "stride": 1}
        sizes = draw_sizes(draw, shortfall)
        weight_shape = (groups * outputs, inputs, *taps)
    array, x = draw(tensors(device, shape=(*draw_batch(draw), groups * inputs, *sizes)))
    shapes = [weight_shape, (groups * outputs,)][: draw(st.sampled_from([2, 1]))]
    # Whether infinity times a padding's zero is part of the weight's gradient is anybody's choice.
    checked = slice(None, None, 1 if np.isfinite(array).all() or not transposed else 2)
    name = f"conv_transpose{rank}d" if transposed else f"conv{rank}d"
    operands = [x, *map(finite(draw, device), shapes)]
    compare(name, operands, options, make_gradient=finite(draw, device), checked=checked)


@pytest.mark.parametrize("function", ["max", "avg"])
@examples(cpu=60, vulkan=4)
def test_pooling(device, draw, function):
    rank = draw(st.sampled_from([2, 1, 3]))
    taps = per_axis(draw, rank, 3, 2, 1, 5)
    padding = tuple(np.minimum(per_axis(draw, rank, 1, 0, 2), np.array(taps) // 2).tolist())
    options = {"kernel_size": taps, "padding": padding, "ceil_mode": draw(st.booleans())}
    if draw(st.integers(0, 3)) < 3:
        options["stride"] = per_axis(draw, rank, 2, 1, 3)
    dilation = per_axis(draw, rank, 1, 2) if function == "max" else 1
    if function == "max":
        options["dilation"] = dilation
    else:
        options["count_include_pad"] = draw(st.booleans())
        if rank > 1:
            options["divisor_override"] = draw(st.sampled_from([None, None, 7]))
    sizes = draw_sizes(draw, (np.array(taps) - 1) * dilation + 1)
    channels = draw(st.sampled_from([3, 1, 8, 19]))
    x = draw(tensors(device, shape=(*draw_batch(draw), channels, *sizes)))[1]
    compare(f"{function}_pool{rank}d", [x], options, make_gradient=finite(draw, device))


LAYERS = {
    "slices and panels": ((2, 100, 7, 9), (72, 100, 3, 3), {"padding": 1}),
    "tiles": ((3, 100, 13, 18), (72, 100, 3, 3), {"padding": (0, 2)}),
    "to six channels": ((2, 160, 6, 7), (6, 160, 3, 3), {}),
    "many boxes": ((3, 16, 37, 70), (16, 16, 3, 3), {"padding": 1}),
    "many dilated boxes": ((2, 4, 41, 70), (8, 4, 3, 3), {"dilation": 2}),
    "pointwise": ((1, 640, 5, 6), (532, 640, 1, 1), {}),
    "stem": ((2, 3, 45, 41), (48, 3, 7, 7), {"stride": 2, "padding": 3}),
    "halving": ((2, 32, 17, 16), (32, 32, 3, 3), {"stride": 2, "padding": 1}),
    "to three channels": ((2, 32, 20, 35), (3, 32, 3, 3), {"padding": 1}),
    "bundles of groups": ((2, 88, 9, 9), (88, 8, 3, 3), {"groups": 11}),
    "depthwise": ((3, 84, 21, 23), (84, 1, 5, 3), {"groups": 84, "padding": 2}),
    "wide depthwise": ((1, 8, 7, 8), (8, 1, 7, 7), {"groups": 8, "padding": 3}),
    "far apart": ((1, 4, 9, 9), (4, 4, 3, 3), {"dilation": 4000, "padding": 4001}),
}
CPU_ONLY = {"tiles", "pointwise", "many boxes", "many dilated boxes", "to three channels"}


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_that_are_cut_into_pieces(device, layer):
    if device != "cpu" and layer in CPU_ONLY:
        pytest.skip("only the CPU's kernels have this edge")
    x, weight = (normal(shape, device) for shape in LAYERS[layer][:2])
    bias = normal(weight.shape[:1], device)
    precision = "float32 in tiles" if (device, layer) == ("cpu", "tiles") else "float32"
    for image in (x, channels_last(x)) if device == "cpu" else (x,):
        compare("conv2d", [image, weight, bias], LAYERS[layer][2], precision)


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_value_that_is_not_finite_stays_within_its_windows(value):
    """The CPU computes layers of this size in tiles, whose transforms mix neighbouring pixels."""
    x, weight = normal((2, 16, 16, 16), "cpu"), normal((16, 16, 3, 3), "cpu")
    x[1, 3, 0, 6] = value
    compare("conv2d", [x, weight], {"padding": 1})


def test_a_kernel_too_long_for_a_threads_workspace():
    x, weight = (
        ng.asarray(np.ones((1, 2, n), np.float32), device="cpu") for n in (200_030, 200_000)
    )
    weight.requires_grad = True
    y = ng.nn.conv1d(x, weight)
    ng.sum(y).backward()
    np.testing.assert_array_equal(y.numpy(), np.full((1, 1, 31), 400_000))
    np.testing.assert_array_equal(weight.grad.numpy(), np.full(weight.shape, 31))


@pytest.mark.parametrize("name", ["max_pool1d", "avg_pool1d"])
def test_pooling_long_rows(device, name):
    compare(name, [normal((2, 40, 333), device)], {"kernel_size": 5, "stride": 2, "padding": 2})


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling_whole_images(device, name):
    """With ties for the maximum, and more pixels than some drivers let one invocation loop over."""
    image = np.random.default_rng(0).integers(-99, 99, (1, 4, 257, 257)).astype(np.float32)
    image[0, 2] = -np.inf
    image[0, 1, 5:200:50, 7] = np.nan
    compare(name, [ng.asarray(image, device=device)], {"kernel_size": 257})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(device, dtype):
    if not holds(device, dtype):
        pytest.skip("the device has no 16-bit types")
    x, bias = normal((2, 8, 9, 7), device, dtype), normal((8,), device, dtype)
    compare("conv2d", [x, normal((8, 8, 3, 3), device, dtype), bias], {"stride": 2}, dtype)
    compare(
        "conv2d",
        [normal((3, 40, 9, 9), device, dtype), normal((72, 40, 2, 3), device, dtype)],
        {},
        dtype,
    )
    compare("conv2d", [x, normal((8, 1, 3, 3), device)], {"groups": 8}, dtype)
    compare("max_pool2d", [x[:, :3]], {"kernel_size": 2}, dtype)


def test_only_the_bias_may_want_a_gradient(device):
    bias = ng.asarray(np.zeros(4, np.float32), device=device, requires_grad=True)
    ng.sum(
        ng.nn.conv2d(normal((2, 4, 5, 6), device), normal((4, 4, 3, 3), device), bias)
    ).backward()
    np.testing.assert_array_equal(bias.grad.numpy(), [24] * 4)


def test_backward_refuses_a_changed_input():
    x, weight = normal((1, 2, 4, 4), "cpu"), normal((2, 2, 3, 3), "cpu")
    weight.requires_grad = True
    loss = ng.sum(ng.nn.conv2d(x, weight))
    x[...] = 0
    with pytest.raises(ng.Error, match="has been changed"):
        loss.backward()


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("conv2d", [(4, 5), (2, 4, 3, 3)], {}, r"channels, height, width\], not \(4, 5\)"),
        ("conv2d", [(1, 3, 5, 5), (2, 4, 3, 3)], {}, "takes 4 channels, but .* has 3"),
        ("conv2d", [(1, 4, 5, 5), (2, 4, 3)], {}, "the weight"),
        ("conv2d", [(1, 4, 5, 5), (0, 4, 3, 3)], {}, "empty shape"),
        ("conv2d", [(1, 4, 5, 5), (2, 4, 3, 3), (3,)], {}, "the bias"),
        ("conv2d", [(1, 4, 2, 5), (2, 4, 3, 3)], {}, "too small for a kernel that spans 3"),
        ("conv2d", [(1, 4, 5, 5), (3, 2, 3, 3)], {"groups": 2}, "groups must divide"),
        ("conv2d", [(1, 4, 5, 5), (2, 4, 3, 3)], {"stride": 0}, "stride must be from 1"),
        ("conv2d", [(1, 4, 5, 5), (2, 4, 3, 3)], {"padding": (1, 1, 1)}, "each of 2 axes"),
        ("conv2d", [(1, 4, 5, 5), (2, 4, 3, 3)], {"padding": 2**70}, "padding must be from 0"),
        ("conv2d", [(1, 4, 5, 5), (2, 4, 3, 3)], {"padding": "full"}, "not 'full'"),
        ("conv1d", [(4, 5), (2, 4, 3)], {"padding": "same", "stride": 2}, "needs stride 1"),
        ("conv1d", [(4, 5), (2, 4, 9)], {"padding": "same", "dilation": 2**28}, "the limit"),
        ("conv_transpose1d", [(2, 5), (2, 4, 3)], {"output_padding": 1}, "less than stride"),
        ("conv_transpose1d", [(2, 1), (2, 4, 3)], {"padding": 2}, "too small"),
        ("max_pool2d", [(1, 4, 5, 5)], {"kernel_size": 3, "padding": 2}, "at most half"),
        ("max_pool2d", [(1, 4, 5, 5)], {"kernel_size": 0}, "kernel_size must be from 1"),
        ("avg_pool2d", [(1, 4, 0, 5)], {"kernel_size": 2, "padding": 1}, "too small"),
        ("avg_pool2d", [(1, 4, 5, 5)], {"kernel_size": 2, "divisor_override": 0}, "divisor"),
    ],
)
def test_bad_values_are_named(name, shapes, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(ng.nn, name)(*(normal(shape, "cpu") for shape in shapes), **options)


def test_bad_types_are_named():
    x = normal((1, 1, 4, 4), "cpu")
    with pytest.raises(TypeError, match=r"stride must be an integer.* not 1\.5"):
        ng.nn.conv2d(x, x, stride=1.5)
    with pytest.raises(TypeError, match="groups must be an integer"):
        ng.nn.conv2d(x, x, groups=None)
    with pytest.raises(TypeError, match="int32"):
        ng.nn.max_pool2d(x.astype("int32"), 2)
