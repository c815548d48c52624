"""Which names of the array API standard (2024.12) we have, and which we lack."""

import pytest

import nanogpt as ng

STANDARD = {
    "": """
        __array_api_version__ __array_namespace_info__ e inf nan newaxis pi
        bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128
        arange asarray empty empty_like eye from_dlpack full full_like linspace meshgrid ones
        ones_like tril triu zeros zeros_like astype can_cast finfo iinfo isdtype result_type
        abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
        bitwise_or bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide equal exp
        expm1 floor floor_divide greater greater_equal hypot imag isfinite isinf isnan less
        less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor
        maximum minimum multiply negative nextafter not_equal positive pow real reciprocal remainder
        round sign signbit sin sinh sqrt square subtract tan tanh trunc
        take take_along_axis matmul matrix_transpose tensordot vecdot
        broadcast_arrays broadcast_to concat expand_dims flip moveaxis permute_dims repeat reshape
        roll squeeze stack tile unstack argmax argmin count_nonzero nonzero searchsorted where
        unique_all unique_counts unique_inverse unique_values argsort sort
        cumulative_prod cumulative_sum max mean min prod std sum var all any diff
    """,
    "linalg": """
        cholesky cross det diagonal eigh eigvalsh inv matmul matrix_norm matrix_power matrix_rank
        matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot vector_norm
    """,
    "fft": """
        fft ifft fftn ifftn rfft irfft rfftn irfftn hfft ihfft fftfreq rfftfreq fftshift ifftshift
    """,
}
MISSING = {
    "": "int8 int16 uint16 uint32 uint64 float64 complex128",
    "linalg": "cholesky det eigh eigvalsh inv matrix_rank pinv slogdet solve svd svdvals",
    "fft": "",
}


@pytest.mark.parametrize("name", STANDARD)
def test_only_the_listed_names_are_missing(name):
    namespace = getattr(ng, name) if name else ng
    assert [n for n in STANDARD[name].split() if not hasattr(namespace, n)] == MISSING[name].split()


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("matrix_norm", [], {"ord": "nuc"}),
        ("matrix_norm", [], {"ord": -2}),
        ("matrix_power", [-1], {}),
    ],
)
def test_options_that_need_a_missing_function_are_refused(name, arguments, options):
    with pytest.raises(ValueError, match="must be"):
        getattr(ng.linalg, name)(ng.eye(2, device="cpu"), *arguments, **options)
