"""Times `nanogpt denoise` from process start to exit, on 1080p frames with albedo and normal.

python benchmarks/denoise_command.py [options for the command, such as --device cpu]
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import OpenEXR

from nanogpt.image_files import Image, write_image

FRAMES = 10
PASSES = {
    "color": ("Combined", "RGB", 0.3),
    "albedo": ("Denoising Albedo", "RGB", 0.01),
    "normal": ("Denoising Normal", "XYZ", 0.01),
}


def write_frames(folder: Path) -> None:
    """Smooth images with noise: PNGs in a folder for each pass, and float ZIP EXRs with all."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:1080, :1920]
    smooth = np.stack([np.sin(x / 90 + y / 70 * i) / 3 + 0.5 for i in range(3)], 2)
    channels = {}
    for name in [*PASSES, "exr"]:
        (folder / name).mkdir()
    for name, (layer, components, noise) in PASSES.items():
        pixels = np.float32(smooth * rng.lognormal(0, noise, smooth.shape))
        write_image(folder / name / "0.png", Image(pixels, gamma=1))
        pixels = pixels * 2 - 1 if name == "normal" else pixels
        for i, component in enumerate(components):
            channels[f"ViewLayer.{layer}.{component}"] = pixels[..., i].copy()
    OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION}, channels).write(f"{folder}/exr/0.exr")
    for first in list(folder.glob("*/0.*")):
        for number in range(1, FRAMES):
            shutil.copy(first, first.with_stem(str(number)))


def main() -> None:
    guides = "--albedo albedo --normal normal"
    cases = {
        "PNG, 1 frame": f"color/0.png {guides}",
        f"PNG, {FRAMES} frames": f"color {guides}",
        "EXR, 1 frame": "exr/0.exr",
        f"EXR, {FRAMES} frames": "exr",
        f"EXR, {FRAMES} frames, written uncompressed": "exr --compression none",
    }
    with tempfile.TemporaryDirectory() as folder:
        write_frames(Path(folder))
        for name, line in cases.items():
            command = [sys.executable, "-m", "nanogpt", "denoise", *line.split(), "-o", "out"]
            start = time.perf_counter()
            done = subprocess.run([*command, *sys.argv[1:]], cwd=folder, capture_output=True)
            if done.returncode:
                sys.exit(done.stderr.decode())
            print(f"{name:40} {time.perf_counter() - start:6.2f} s", flush=True)


if __name__ == "__main__":
    main()
