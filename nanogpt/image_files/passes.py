"""Which layers of an EXR hold the colour, the albedo and the normal."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from .exr import Layer

Kind = Literal["color", "albedo", "normal"]

# Best first, in lower case and without spaces. Blender 5 renamed DiffCol to Diffuse Color.
_NAMES: dict[Kind, tuple[str, ...]] = {
    "color": ("combined", "rgb", "rgba", "beauty", "image", "noisyimage", "color"),
    "albedo": ("denoisingalbedo", "albedo", "diffcol", "diffusecolor", "diffusealbedo"),
    "normal": ("denoisingnormal", "normal", "normals", "ns", "n"),
}
_COMPOSITE = "Composite"  # Blender's name for what its compositor made of the view layers


class Choice(NamedTuple):
    """A layer to denoise, and the one that takes the result."""

    source: Layer
    target: Layer


def _best(layers: Sequence[Layer], names: Sequence[str]) -> Layer | None:
    found = {layer.name.lower().replace(" ", "").replace("_", ""): layer for layer in layers}
    return next((found[name] for name in names if name in found), None)


def _siblings(layers: Sequence[Layer], of: Layer) -> list[Layer]:
    return [layer for layer in layers if (layer.group, layer.view) == (of.group, of.view)]


def _named(layers: Sequence[Layer], name: str) -> list[Layer]:
    """A name may leave out the group, the view or both."""
    return [x for x in layers if name in (str(x), x.name, f"{x.group}.{x.name}")]


def _missing(layers: Sequence[Layer], what: str) -> ValueError:
    names = ", ".join(f"'{layer}'" for layer in layers) or "none in floating point"
    return ValueError(f"it has no {what}; its layers are {names}")


def _plain(layers: Sequence[Layer]) -> Layer | None:
    """The image that a program without a notion of layers would show."""
    bare = (x for x in layers if not any("." in channel for channel in x.channels))
    return layers[0] if len(layers) == 1 else next(bare, None)


def _in_each_group(layers: Sequence[Layer], kind: Kind) -> list[Choice]:
    choices = []
    for layer in layers:
        siblings = _siblings(layers, layer)
        if layer is _best(siblings, _NAMES[kind]):
            # Where Blender kept the noisy image, it has already denoised Combined.
            noisy = _best(siblings, ["noisyimage"]) if kind == "color" else None
            choices.append(Choice(noisy or layer, layer))
    return choices


def choose(layers: Sequence[Layer], kind: Kind, names: Sequence[str] = ()) -> list[Choice]:
    """The layers to denoise: those named (or of the groups or views named), else one a group."""
    found = _in_each_group(layers, kind)
    if names:
        chosen = [choice for name in names for choice in _by_name(layers, found, name)]
        return list({choice.target: choice for choice in chosen}.values())
    if found:
        return [choice for choice in found if choice.target.group != _COMPOSITE] or found
    if plain := _plain(layers):
        return [Choice(plain, plain)]
    raise _missing(layers, f"layer that is known as {kind}, so name one with --layer")


def _by_name(layers: Sequence[Layer], found: list[Choice], name: str) -> list[Choice]:
    choices = [Choice(layer, layer) for layer in _named(layers, name)]
    choices = choices or [c for c in found if name in (c.target.group, c.target.view)]
    if not choices:
        raise _missing(layers, f"layer '{name}'")
    return choices


def guide_beside(layers: Sequence[Layer], color: Layer, kind: Kind) -> Layer | None:
    """The albedo or normal that was rendered with a layer of the same file."""
    others = [layer for layer in _siblings(layers, color) if layer != color]
    return _best(others, _NAMES[kind])


def guide_in(layers: Sequence[Layer], color: Layer | None, kind: Kind, name: str | None) -> Layer:
    """The albedo or normal in a file that must have one: by its name, if that is given."""
    if name is None:
        found = [choice.source for choice in _in_each_group(layers, kind)]
        found = found or list(filter(None, [_plain(layers)]))
    else:
        found = _named(layers, name)
    if not found:
        raise _missing(layers, f"layer '{name}'" if name else f"layer that is known as {kind}")
    if len(found) > 1 and color:
        found = _siblings(found, color) or found
    if len(found) > 1:
        names = ", ".join(f"'{layer}'" for layer in found)
        raise ValueError(f"its {kind} could be any of {names}: name one with --{kind}-layer")
    return found[0]
