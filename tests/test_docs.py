"""The examples in the README and the manual run, a page at a time, and links hold."""

import re
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from image_files import planes, write_exr
from unet_fixtures import random_frame, stand_ins_fixture  # noqa: F401

import nanogpt as ng

ROOT = Path(__file__).resolve().parent.parent
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.filterwarnings("ignore::nanogpt.UnknownCharacterWarning")
@pytest.mark.usefixtures("stand_ins")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in PAGES[p]], ids=lambda p: p.stem
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOGPT_DEVICE", "cpu")
    Path("book.txt").write_text(topics["assignment"], encoding="utf-8")
    ng.train("book.txt", 1, progress=False).save("book.zip")
    images = dict(zip(("color", "albedo", "normal"), random_frame(20, 24), strict=True))
    write_exr("render.exr", planes("ViewLayer.Combined", images["color"]))
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL))
    code = code.replace('train("book.txt")', 'train("book.txt", steps=2)')
    exec(re.sub(r"steps=\d+", "steps=2", code), images)


def test_links():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[target].lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings]
