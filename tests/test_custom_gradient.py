"""ng.custom_gradient."""

import weakref

import pytest

import nanogpt as ng


def leaves(device, count):
    return [ng.asarray([1.0, i], device=device, requires_grad=True) for i in range(count)]


@pytest.mark.parametrize("wrap", [lambda f: f, ng.compile])
def test_each_argument_gets_its_gradient_from_one_call(device, wrap):
    calls, xs = [], leaves(device, 5)

    @ng.custom_gradient
    def total(factor, *parts):
        def backward(dy):
            calls.append(dy)
            return None, None, *(dy * factor * part for part in parts[1:])

        return sum(parts), backward

    wrap(lambda: ng.sum(total(3, *(x * 2 for x in xs)) * 10).backward())()
    assert xs[0].grad is None
    assert [x.grad.tolist() for x in xs[1:]] == [[120, 120 * i] for i in range(1, 5)]
    assert len(calls) == 1


def test_the_function_is_freed_with_the_graph():
    kept = []

    @ng.custom_gradient
    def exp(x):
        y = ng.exp(x)
        kept.append(weakref.ref(y))
        return y, lambda dy: dy * y

    result = exp(*leaves("cpu", 1))
    assert kept[0]() is not None
    del result
    assert kept[0]() is None


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x, TypeError, "a Tensor and a function"),
        (lambda x: (x, lambda dy: 1 / 0), ZeroDivisionError, "zero"),
        (lambda x: (x, lambda dy: (dy, dy)), ValueError, "2 for 1"),
        (lambda x: (x, lambda dy: dy[0]), ValueError, r"\(2,\), its gradient \(\)"),
        (lambda x: (x * leaves("cpu", 1)[0], abs), ValueError, "positional"),
    ],
)
def test_mistakes_are_named(function, error, message):
    with pytest.raises(error, match=message):
        ng.sum(ng.custom_gradient(function)(*leaves("cpu", 1))).backward()


def test_changing_an_argument_is_an_error():
    mask = ng.ones(2, device="cpu")
    y = ng.custom_gradient(lambda m, x: (x * m, lambda dy: (None, dy * m)))(mask, *leaves("cpu", 1))
    mask[0] = 0
    with pytest.raises(ng.Error, match="changed"):
        ng.sum(y).backward()
