"""How time and memory grow with the job: python benchmarks/growth.py [JOB ...] [--device D]

Each job runs at a usual size and at ten times that, each time in a new process. Time is that of the
processor on the CPU, and of the clock on a GPU. Memory is the rise of the host's peak; Linux only.
"""

import argparse
import multiprocessing
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import nanogpt as ng

Work = Callable[[], object]


def words(characters: int) -> str:
    """Text whose vocabulary goes on growing, as a language's does."""
    ranks = np.random.default_rng(0).zipf(1.3, characters // 2) % 10**7
    return " ".join(np.base_repr(rank * 7919, 36) for rank in ranks[: characters // 4])[:characters]


def gpt(device: str, **shape: int) -> ng.GPT:
    return ng.GPT(ng.GPTConfig(n_layer=2, n_embd=128, **shape), device=device)


def step(model: ng.GPT, batch: int) -> Work:
    ids = np.random.default_rng(0).integers(2000, size=(batch, model.config.block_size))
    return lambda: float(ng.Trainer(model).step(ids, ids))


def text(scale: int, device: str) -> Work:
    """Learning a tokeniser from 1 MB of text, and encoding it."""
    data = words(10**6 * scale)
    return lambda: ng.BPETokenizer.train(data).encode_array(data)


def merges(scale: int, device: str) -> Work:
    """Learning a tokeniser of 3,000 tokens."""
    data = words(2 * 10**6)
    return lambda: ng.BPETokenizer.train(data, 3000 * scale)


def context(scale: int, device: str) -> Work:
    """A training step at a context of 256, whose attention grows with the square of that."""
    return step(gpt(device, block_size=256 * scale), 4)


def generation(scale: int, device: str) -> Work:
    """Filling a context of 256 token by token, whose attention also grows with the square."""
    generator = ng.Generator(gpt(device, block_size=256 * scale))
    return lambda: generator.generate([1], 256 * scale - 1, ignore_eos=True)


def vocabulary(scale: int, device: str) -> Work:
    """A training step, and 50 sampled tokens, with a vocabulary of 5,000."""
    model = gpt(device, vocab_size=5000 * scale)
    train = step(model, 8)
    return lambda: (train(), ng.Generator(model).generate([1], 50, top_p=0.9, ignore_eos=True))


def image(scale: int, device: str) -> Work:
    """Denoising 1280x720 pixels."""
    shape = round(720 * scale**0.5), round(1280 * scale**0.5), 3
    color, unet = np.random.default_rng(0).random(shape, np.float32), ng.UNet("rt_hdr", device)
    return lambda: unet.denoise(color)


JOBS = {job.__name__: job for job in (text, merges, context, generation, vocabulary, image)}


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, scale: int, device: str) -> tuple[float, float]:
    work = JOBS[name](scale, device)
    clock = time.process_time if device == "cpu" else time.perf_counter
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    memory, start = peak_megabytes(), clock()
    work()
    return clock() - start, peak_megabytes() - memory


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures jobs at one and ten times their size.")
    parser.add_argument("jobs", nargs="*", help=f"some of: {' '.join(JOBS)}")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print(f"{'job':12}{'seconds':>9}{'at 10x':>9}{'ratio':>7}{'MiB':>9}{'at 10x':>9}{'ratio':>7}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in args.jobs or JOBS:
            usual, large = (pool.apply(measure, (name, scale, args.device)) for scale in (1, 10))
            figures = (f"{a:9.3f}{b:9.3f}{b / a:7.1f}" for a, b in zip(usual, large, strict=True))
            print(f"{name:12}{''.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
