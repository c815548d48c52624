"""The examples in the README and the manual run, a page at a time."""

import re
from pathlib import Path
from pydoc_data.topics import topics

import pytest

import nanogpt as ng

ROOT = Path(__file__).parent.parent
PAGES = ["training", "data", "generation", "tensors", "devices", "files"]


@pytest.mark.filterwarnings("ignore::nanogpt.UnknownCharacterWarning")
@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOGPT_DEVICE", "cpu")
    Path("book.txt").write_text(topics["assignment"], encoding="utf-8")
    ng.train("book.txt", 1, progress=False).save("book.zip")
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    exec(re.sub(r"steps=\d+", "steps=2", "\n".join(examples)), {})
