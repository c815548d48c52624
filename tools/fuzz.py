"""Fuzzes one of the targets in tests/fuzz_targets.py with atheris.

    python tools/fuzz.py config|tokenizer|tza [libFuzzer's options, such as -max_total_time=600]

The first input for each distinct exception is kept in build/fuzz/TARGET, and the search goes on.
`tools/sanitize.sh fuzz ...` runs this on a build whose C code is covered and checked as well.
"""

import sys
import traceback
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
with atheris.instrument_imports(include=["nanogpt"]):
    import fuzz_targets


def main(name: str, *options: str) -> None:
    target, folder = fuzz_targets.TARGETS[name], Path("build/fuzz", name)
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for i, seed in enumerate(fuzz_targets.seeds(target)):
        (corpus / f"seed{i}").write_bytes(seed)
    found = set()

    def one_input(data: bytes) -> None:
        try:
            fuzz_targets.run(target, data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if finding not in found:
                found.add(finding)
                (folder / finding).write_bytes(data)
                print(f"FINDING {finding}: {error!a:.300}", file=sys.stderr)

    limits = ["-timeout=20", "-rss_limit_mb=2048", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, *options], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
