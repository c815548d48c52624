"""What the flags and the images' types say of a frame, and which weights go with that."""

from typing import NamedTuple

from ..arguments import number
from .images import Images, is_integer
from .weights import SHA256

QUALITIES = {"fast": "_small", "balanced": "", "high": "_large"}
LIGHTMAPS = {"hdr": "rtlightmap_hdr", "directional": "rtlightmap_dir"}
_SUFFIXES = {"color": "", "albedo": "_alb", "normal": "_nrm"}


class Mode(NamedTuple):
    stem: str  # of the official weights for it
    curve: str  # how the network sees the main image; see csrc/codes.h


class Flags(NamedTuple):
    hdr: bool | None
    srgb: bool | None
    lightmap: str | None


def choose_mode(images: Images, flags: Flags) -> Mode:
    hdr, srgb, lightmap = flags
    for name, flag in ("hdr", hdr), ("srgb", srgb):
        if flag not in (None, False, True):
            raise TypeError(f"{name} must be True, False or None, not {flag!r}")
    if hdr and srgb:
        raise ValueError("an image cannot be both hdr and srgb")
    if lightmap is not None:
        return _lightmap_mode(images, lightmap, hdr, srgb)

    role, integer = images.roles[0], is_integer(images.pixels[0])
    if role == "normal":
        if hdr or srgb:
            raise ValueError("normals are neither hdr nor srgb")
        return Mode("rt_nrm", "signed")
    low_range_curve = "none" if (integer if srgb is None else srgb) else "srgb"
    if role == "albedo":
        if hdr:
            raise ValueError("an albedo is not hdr")
        return Mode("rt_alb", low_range_curve)
    suffix = "".join(map(_SUFFIXES.__getitem__, images.roles))
    if (not integer and not srgb) if hdr is None else hdr:
        return Mode("rt_hdr" + suffix, "pu")
    return Mode("rt_ldr" + suffix, low_range_curve)


def _lightmap_mode(images: Images, lightmap: str, hdr: bool | None, srgb: bool | None) -> Mode:
    if lightmap not in tuple(LIGHTMAPS):
        raise ValueError(f"lightmap must be None, 'hdr' or 'directional', not {lightmap!r}")
    if images.roles != ("color",):
        raise ValueError(f"a lightmap is given as color alone, not as {_listed(images.roles)}")
    if srgb or (hdr and lightmap != "hdr"):
        raise ValueError(f"lightmap={lightmap!r} does not go with {'srgb' if srgb else 'hdr'}=True")
    return Mode(LIGHTMAPS[lightmap], "log" if lightmap == "hdr" else "signed")


def official_name(stem: str, quality: str, clean_aux: bool = False) -> str:
    if quality not in tuple(QUALITIES):
        raise ValueError(f"quality must be {', '.join(QUALITIES)}, not {quality!r}")
    if clean_aux:
        stem = stem.replace("_alb_nrm", "_calb_cnrm")
    sized = stem + QUALITIES[quality]
    return sized if sized in SHA256 else stem


def stem_of(name: str) -> str:
    return name.removesuffix("_small").removesuffix("_large").replace("_calb_cnrm", "_alb_nrm")


STEMS = frozenset(map(stem_of, SHA256))


def _roles_of(stem: str) -> tuple[str, ...]:
    if stem in ("rt_alb", "rt_nrm"):
        return ("albedo",) if stem == "rt_alb" else ("normal",)
    return tuple(role for role, suffix in _SUFFIXES.items() if suffix in stem)


def _listed(roles: tuple[str, ...]) -> str:
    return f"{', '.join(roles[:-1])} and {roles[-1]}" if roles[1:] else f"{roles[0]} alone"


class Purpose(NamedTuple):
    """What a network's weights are known to be for."""

    image_count: int
    stem: str | None  # of the mode that they were trained in
    name: str | None  # if they are official

    @classmethod
    def of(cls, image_count: int, name: str | None, note: str | None) -> Purpose:
        stem = stem_of(name) if name else note
        fits = stem is not None and stem in STEMS and len(_roles_of(stem)) == image_count
        return cls(image_count, stem if name or fits else None, name)


def mode_for_weights(purpose: Purpose, images: Images, flags: Flags) -> Mode:
    """The mode for weights that are already chosen. Their own settles what flags leave open."""
    image_count, stem, name = purpose
    weights = f"the weights {name}" if name else "the weights"
    roles = _roles_of(stem) if stem else tuple(_SUFFIXES)[:image_count]
    if images.roles != roles and (stem or len(images.roles) != image_count):
        raise ValueError(
            f"{weights} take {_listed(roles)} ({3 * image_count} channels), "
            f"and were given {_listed(images.roles)}"
        )
    if stem is None:
        return choose_mode(images, flags)
    if flags.lightmap is None:
        flags = flags._replace(lightmap={v: k for k, v in LIGHTMAPS.items()}.get(stem))
    if flags.hdr is None and stem.startswith("rt_ldr"):
        flags = flags._replace(hdr=False)
    mode = choose_mode(images, flags)
    if mode.stem != stem:
        trained = "" if name else f", trained like {stem},"
        raise ValueError(
            f"{weights}{trained} do not fit an image of {images.pixels[0].dtype} with "
            f"hdr={flags.hdr}, srgb={flags.srgb} and lightmap={flags.lightmap!r}: "
            f"that needs {mode.stem}"
        )
    return mode


def fixed_scale(curve: str, input_scale: float | None) -> float | None:
    """What multiplies the main image; None if its exposure decides."""
    if input_scale is not None:
        return number("input_scale", input_scale, "[1e-37, 1e37]")
    return None if curve in ("pu", "log") else 1


def is_encoded(given: Images, curve: str, encoded_normal: bool | None) -> bool | None:
    """Whether the signed image is stored as v/2 + 1/2; None if only its values can tell."""
    if encoded_normal not in (None, False, True):
        raise TypeError(f"encoded_normal must be True, False or None, not {encoded_normal!r}")
    has_normal = given.roles[-1] == "normal"
    if is_integer(given.pixels[-1]) and (has_normal or curve == "signed"):
        if has_normal and encoded_normal is not None and not encoded_normal:
            raise ValueError("integer normals can only be encoded; encoded_normal cannot be False")
        return True
    return encoded_normal if has_normal else False
