"""Rich output for notebooks. All text is escaped, and nothing needs JavaScript."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .extras import require
lazy from .history import History
lazy from .image_files import Image, convert, png

_TEXT = "white-space:pre-wrap;font-family:monospace"
_ORANGE, _BLUE = "255,140,0", "30,120,255"


@dataclass(frozen=True, repr=False)
class View:
    """Shows itself when it ends a notebook's cell."""

    html: str

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return "<a view for notebooks>"


def _escaped(text: object) -> str:
    return html.escape(str(text).encode(errors="replace").decode())


def _rows(rows: Iterable[tuple[object, str]]) -> str:
    """Labels beside HTML."""
    cell = '<td style="text-align:left">'
    lines = (f"<tr><th>{_escaped(label)}</th>{cell}{content}</td></tr>" for label, content in rows)
    return f"<table>{''.join(lines)}</table>"


def facts_table(facts: Mapping[str, object]) -> str:
    return _rows((name, _escaped(value)) for name, value in facts.items())


def _shaded(pieces: Iterable[tuple[str, float, str]], colour: str) -> str:
    """Pieces of text, each with a shade from 0 to 1 and a tooltip."""
    spans = (
        f'<span style="background:rgba({colour},{0.7 * shade:.2f})" title="{_escaped(tip)}">'
        f"{_escaped(text)}</span>"
        for text, shade, tip in pieces
    )
    return f'<div style="{_TEXT}">{"".join(spans)}</div>'


def shaded_text(pieces: Iterable[tuple[str, float | None]]) -> str:
    """The less likely a token, the stronger its shade."""
    return _shaded(
        ((t, 0, "") if p is None else (t, 1 - p, f"{p:.1%}") for t, p in pieces), _ORANGE
    )


def attention_table(texts: Sequence[str], weights: Mapping[str, NDArray[Any]]) -> View:
    """The context once for each row of weights, shaded against that row's largest."""

    def line(row: NDArray[Any]) -> str:
        pieces = zip(texts, row / row.max(), (f"{weight:.1%}" for weight in row), strict=True)
        return _shaded(pieces, _BLUE)

    return View(_rows((label, line(row)) for label, row in weights.items()))


def plot_history(history: History, axes: Any = None) -> Any:
    if axes is None:
        axes = require("matplotlib.pyplot", "plot").subplots(figsize=(6, 3.5))[1]
    checked = [entry for entry in history.entries if entry.validation_loss is not None]
    axes.plot(
        [e.step for e in history.entries], [e.loss for e in history.entries], label="training"
    )
    if checked:
        losses = [e.validation_loss for e in checked]
        axes.plot([e.step for e in checked], losses, marker="o", label="validation")
    axes.set(xlabel="step", ylabel="loss")
    axes.legend()
    return axes


def before_after(noisy: ArrayLike, clean: ArrayLike, *, exposure: float = 1.0) -> View:
    """Two images side by side. Float images are linear, and are shown times `exposure`, in sRGB."""

    def figure(caption: str, image: ArrayLike) -> str:
        pixels = np.atleast_3d(image)
        if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4 or not pixels.size:
            raise ValueError(f"an image must be HxW, or HxWx1 to HxWx4, not {np.shape(image)}")
        picture = Image(pixels)
        if picture.is_float:
            picture = Image(picture.color * np.float32(exposure), gamma=1)
        data = base64.b64encode(png.encode(convert.to_integer(picture, np.uint8))).decode()
        return (
            '<figure style="display:inline-block;max-width:48%;margin:0 1% 0 0">'
            f'<img alt="{caption}" src="data:image/png;base64,{data}">'
            f"<figcaption>{caption}</figcaption></figure>"
        )

    return View(figure("before", noisy) + figure("after", clean))
