"""Einstein summation, as a sequence of matrix products."""

import functools
import itertools
import math
import re
from typing import NamedTuple

from .. import _core
from ..tensor import Operand, Tensor, on_one_device
from .manipulation import diagonal_of
from .products import matmul, merged, summed_products
from .types import result_name

__all__ = ["einsum"]

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_UNNAMED = "76543210"  # labels for the axes of an ellipsis, which line up at the end


class _Factor(NamedTuple):
    tensor: Tensor
    labels: str


def einsum(subscripts: str, /, *operands: Operand) -> Tensor:
    """Sums of products, written as for np.einsum: "bij,bjk->bik", "ii", "...i,...i->...".

    The operands are multiplied in pairs, each time those whose product takes the fewest steps.
    """
    if not isinstance(subscripts, str) or not operands:
        raise TypeError("einsum takes a string of subscripts, and then at least one tensor")
    tensors = on_one_device(*operands)
    inputs, output = _parse(subscripts, tuple(x.ndim for x in tensors))
    name = result_name(*tensors)
    sizes: dict[str, int] = {}
    factors = [
        _without_repeats(x.astype(name), labels) for x, labels in zip(tensors, inputs, strict=True)
    ]
    for x, labels in factors:
        for label, size in zip(labels, x.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                shapes = ", ".join(str(t.shape) for t in tensors)
                raise ValueError(f"shapes {shapes} do not agree on the axes of {subscripts!r}")
    factors = [_without_ones(factor) for factor in factors]

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        a, b = (set(factors[i].labels) for i in pair)
        return a.isdisjoint(b), math.prod(sizes[label] for label in a | b)

    while len(factors) > 1:
        first, second = min(itertools.combinations(range(len(factors)), 2), key=cost)
        b, a = factors.pop(second), factors.pop(first)
        factors.append(_product(a, b, output + "".join(f.labels for f in factors), sizes))
    x, labels = _summed(factors[0], output)
    x = _core.permute(x, [labels.index(label) for label in output if label in labels])
    return _core.reshape(x, [sizes.get(label, 1) for label in output])


@functools.lru_cache(256)
def _parse(subscripts: str, ndims: tuple[int, ...]) -> tuple[list[str], str]:
    """A label for each axis of the operands, and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(map(_TERM.fullmatch, [*terms, right])):
        raise ValueError(f"each term of {subscripts!r} must be letters, with at most one '...'")
    if len(terms) != len(ndims):
        raise ValueError(f"{subscripts!r} is for {len(terms)} operands, not {len(ndims)}")
    inputs = []
    for term, ndim in zip(terms, ndims, strict=True):
        unnamed = max(ndim - len(term) + len("..."), 0)
        inputs.append(term.replace("...", _UNNAMED[len(_UNNAMED) - unnamed :]))
        if len(inputs[-1]) != ndim:
            raise ValueError(f"{term!r} of {subscripts!r} does not fit a tensor with {ndim} axes")
    used = "".join(inputs)
    batch = "".join(label for label in _UNNAMED if label in used)
    if not arrow:
        right = "..." + "".join(sorted(c for c in used if c.isalpha() and used.count(c) == 1))
    if batch and "..." not in right:
        raise ValueError(f"the result of {subscripts!r} needs a '...' for the unnamed axes")
    output = right.replace("...", batch)
    if len(set(output) & set(used)) != len(output):
        raise ValueError(f"the result of {subscripts!r} must have distinct labels of the operands")
    return inputs, output


def _without_repeats(x: Tensor, labels: str) -> _Factor:
    """Two axes with one label become their diagonal."""
    while label := next((c for c in labels if labels.count(c) > 1), None):
        first = labels.index(label)
        second = labels.index(label, first + 1)
        if x.shape[first] != x.shape[second]:
            raise ValueError(f"the axes {label!r} of shape {x.shape} differ in size")
        x, labels = diagonal_of(x, 0, first, second), labels.replace(label, "", 2) + label
    return _Factor(x, labels)


def _without_ones(factor: _Factor) -> _Factor:
    """An axis of size 1 broadcasts, which is the same as not being there."""
    x, labels = factor
    kept = [a for a in range(x.ndim) if x.shape[a] != 1]
    return _Factor(_core.reshape(x, [x.shape[a] for a in kept]), "".join(labels[a] for a in kept))


def _summed(factor: _Factor, needed: str) -> _Factor:
    x, labels = factor
    if axes := [a for a, label in enumerate(labels) if label not in needed]:
        x = _core.reduce(x, "sum", axes, False, x._dtype_name)
    return _Factor(x, "".join(label for label in labels if label in needed))


def _product(a: _Factor, b: _Factor, needed: str, sizes: dict[str, int]) -> _Factor:
    a = _summed(a, needed + b.labels)
    b = _summed(b, needed + a.labels)
    larger = a if a.tensor.size >= b.tensor.size else b  # its order may save it a copy
    shared = [c for c in larger.labels if c in a.labels and c in b.labels]
    batch, inner = [c for c in shared if c in needed], [c for c in shared if c not in needed]
    rows, columns = ([c for c in f.labels if c not in shared] for f in (a, b))
    left, right = _grouped(a, batch, rows, inner), _grouped(b, batch, inner, columns)
    if not inner:
        x = left * right
    elif not (rows or columns):
        x = summed_products(left[:, 0], right[..., 0])
    else:
        x = matmul(left, right) if batch else matmul(left[0], right[0])
    labels = "".join(batch + rows + columns)
    return _Factor(_core.reshape(x, [sizes[label] for label in labels]), labels)


def _grouped(factor: _Factor, *groups: list[str]) -> Tensor:
    return merged(factor.tensor, *([factor.labels.index(c) for c in group] for group in groups))
