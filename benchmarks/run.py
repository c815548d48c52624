"""Times this library beside its peers: python benchmarks/run.py ['train/*' ...]

Each module in MODULES has BENCHMARKS, a dict from a name to a function that yields rows.
"""

import argparse
import fnmatch
import importlib

from common import HEADER, Benchmark, Settings

import nanogpt as ng

MODULES = [
    "elementwise",
    "arrays",
    "training",
    "generation",
    "products",
    "features",
    "denoise",
    "tokenizer",
    "convolution",
    "indexing",
]


def main() -> None:
    benchmarks: dict[str, Benchmark] = {}
    for module in MODULES:
        benchmarks |= importlib.import_module(module).BENCHMARKS
    parser = argparse.ArgumentParser(description="Times this library beside its peers.")
    parser.add_argument("names", nargs="*", help=f"globs over: {' '.join(benchmarks)}")
    parser.add_argument("--device", help="by default the best one")
    parser.add_argument("--peers", choices=["best", "eager", "none"], default="best")
    parser.add_argument("--seconds", type=float, default=2, help="for each timing, at least")
    args = parser.parse_args()

    chosen = [name for glob in args.names or ["*"] for name in fnmatch.filter(benchmarks, glob)]
    if not chosen:
        parser.error(f"nothing matches {' '.join(args.names)}")
    settings = Settings(ng.zeros(1, device=args.device).device, args.peers, args.seconds)
    device = next(d for d in ng.devices() if d.id == settings.device)
    print(f"{device.name} ({' '.join(device.features)})\n{HEADER}")
    for name in dict.fromkeys(chosen):
        for row in benchmarks[name](settings):
            print(row, flush=True)


if __name__ == "__main__":
    main()
