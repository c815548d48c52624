"""Draws the README's two pictures into docs/pictures/. It needs the `plot` extra."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import nanogpt as ng
from nanogpt.image_files import Image, write_image

ROOT = Path(__file__).resolve().parent.parent
PICTURES = ROOT / "docs" / "pictures"


def loss_curve() -> None:
    model = ng.train(sorted((ROOT / "csrc").rglob("*.c")), progress=False)
    figure, axes = plt.subplots(figsize=(4.2, 2.56), dpi=100, layout="constrained")
    model.history.plot(axes).set_title("Learning this project's C source", fontsize=10)
    figure.savefig(PICTURES / "loss.png")


def before_and_after() -> None:
    notebook = json.loads((ROOT / "examples" / "denoise.ipynb").read_text(encoding="utf-8"))
    scene: dict[str, Any] = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), scene)
    pixels = np.hstack([scene["noisy"], scene["clean"]]).astype(np.float32)
    write_image(PICTURES / "denoised.png", Image(pixels, gamma=1), depth=8)


if __name__ == "__main__":
    PICTURES.mkdir(exist_ok=True)
    loss_curve()
    before_and_after()
