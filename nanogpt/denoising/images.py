"""Images as people have them, and their way to a device. Here each is [height, width, channels]."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from ..tensor import Tensor

Pixels = NDArray[Any] | Tensor
OnDevice = _core.Image | Tensor

FORMATS = "float32", "float16", "float64", "uint8", "uint16"
WIDEST_UPLOAD = 4 / 3  # times an array's own bytes: the RGB of RGBA goes up with its gaps
LONGEST_SPAN = 2**32  # bytes from an array's first element to its last


def is_integer(image: Pixels) -> bool:
    return isinstance(image, np.ndarray) and image.dtype.kind == "u"


def has_alpha(image: Pixels) -> bool:
    return image.shape[2] % 2 == 0


def item_bytes(image: Pixels) -> int:
    if isinstance(image, Tensor):
        return 4 if image._dtype_name == "float32" else 2
    return image.itemsize


def span_bytes(image: Pixels) -> int:
    """From the first element in memory to the end of the last."""
    size = item_bytes(image)
    strides = [s * size for s in image._strides] if isinstance(image, Tensor) else image.strides
    return size + sum((n - 1) * abs(s) for n, s in zip(image.shape, strides, strict=True))


def checked(role: str, given: ArrayLike | Tensor) -> Pixels:
    """An image in its own shape and type."""
    image = given if isinstance(given, Tensor) else np.asarray(given)
    if isinstance(image, Tensor):
        if "float" not in image._dtype_name:
            raise TypeError(f"a {role} Tensor must be floating-point, not {image.dtype}")
    elif image.dtype.char not in "fedBH":
        raise TypeError(f"{role} must be an array of {', '.join(FORMATS)}, not of {image.dtype}")
    shape = image.shape
    channels = (3, 4) if role == "normal" else (1, 2, 3, 4)
    if len(shape) not in (2, 3) or (*shape, 1)[2] not in channels:
        forms = "(height, width, 3 or 4)" if role == "normal" else "(height, width[, 1 to 4])"
        hint = "; move the channels to the last axis" if len(shape) == 3 and shape[0] <= 4 else ""
        raise ValueError(f"{role} must have shape {forms}, not {shape}{hint}")
    return image


class Images(NamedTuple):
    """The arguments of one call."""

    roles: tuple[str, ...]  # the first is that of the image to denoise
    pixels: list[Pixels]

    @classmethod
    def of(cls, **given: ArrayLike | Tensor | None) -> Images:
        images = {role: checked(role, image) for role, image in given.items() if image is not None}
        roles = tuple(images)
        if not roles:
            raise ValueError("there is no image to denoise: give color, albedo or normal")
        if roles == ("color", "normal"):
            raise ValueError("normal needs albedo too: no network takes color and normal alone")
        if roles == ("albedo", "normal"):
            raise ValueError("without color, denoise albedo and normal one at a time")
        if len({image.shape[:2] for image in images.values()}) > 1:
            shapes = ", ".join(f"{role} has shape {image.shape}" for role, image in images.items())
            raise ValueError(f"the images differ in size: {shapes}")
        return cls(roles, list(images.values()))


def readable(image: Pixels, device: str, largest_operand: int) -> Pixels:
    """The image with three axes, in a form that kernels can read. It is rarely a copy."""
    if isinstance(image, Tensor):
        if image.device != device:
            raise ValueError(f"an image is on {image.device} and the UNet on {device}; use .to()")
        if span_bytes(image) <= largest_operand:
            return image if image.ndim == 3 else image[..., None]
        image = image.numpy()  # more than one kernel can address, so it comes back in tiles
    if not (image.dtype.isnative and image.flags.aligned) or span_bytes(image) > LONGEST_SPAN:
        image = np.require(image, image.dtype.newbyteorder("="), ["C", "A"])
    return np.atleast_3d(image)


def on_device(image: Pixels, device: str) -> OnDevice:
    if isinstance(image, Tensor):
        return image
    if device != "cpu" and span_bytes(image) > WIDEST_UPLOAD * image.nbytes:
        image = np.ascontiguousarray(image)
    return _core.image(image, device, True)


def empty_like(image: Pixels, height: int, width: int) -> Pixels:
    shape = height, width, image.shape[2]
    if isinstance(image, Tensor):
        return _core.allocate(image.device, image._dtype_name, shape)
    return np.empty(shape, image.dtype)


def like_given(result: Pixels, given: Pixels) -> Any:
    """Undoes what `readable` did."""
    result = result if given.ndim == 3 else result[..., 0]
    if isinstance(result, Tensor):
        return result
    if isinstance(given, Tensor):
        return _core.to(_core.borrow(result).astype(given.dtype), given.device)
    return result.astype(given.dtype, copy=False)
