"""What the flags and the images' types say of a frame, and which weights go with that."""

from typing import NamedTuple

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


def _stem_of(name: str) -> str:
    return name.removesuffix("_small").removesuffix("_large").replace("_calb_cnrm", "_alb_nrm")


def _roles_of(stem: str) -> tuple[str, ...]:
    if stem in ("rt_alb", "rt_nrm"):
        return ("albedo",) if stem == "rt_alb" else ("normal",)
    return tuple(role for role, suffix in _SUFFIXES.items() if suffix in stem)


def _listed(roles: tuple[str, ...]) -> str:
    return f"{', '.join(roles[:-1])} and {roles[-1]}" if roles[1:] else f"{roles[0]} alone"


def mode_for_weights(name: str | None, image_count: int, images: Images, flags: Flags) -> Mode:
    """The mode for weights that are already chosen. Official ones settle what flags leave open."""
    stem = _stem_of(name or "")
    roles = _roles_of(stem) if name else tuple(_SUFFIXES)[:image_count]
    if images.roles != roles and (name or len(images.roles) != image_count):
        raise ValueError(
            f"the weights{f' {name}' if name else ''} take {_listed(roles)} ({3 * image_count} "
            f"channels), and were given {_listed(images.roles)}"
        )
    if name is None:
        return choose_mode(images, flags)
    if flags.lightmap is None:
        flags = flags._replace(lightmap={v: k for k, v in LIGHTMAPS.items()}.get(stem))
    if flags.hdr is None and stem.startswith("rt_ldr"):
        flags = flags._replace(hdr=False)
    mode = choose_mode(images, flags)
    if mode.stem != stem:
        raise ValueError(
            f"the weights {name} do not fit an image of {images.pixels[0].dtype} with "
            f"hdr={flags.hdr}, srgb={flags.srgb} and lightmap={flags.lightmap!r}: "
            f"that needs {mode.stem}"
        )
    return mode
