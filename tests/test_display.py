"""What notebooks show, and the example notebooks themselves."""

import base64
import html
import io
import re
from pathlib import Path

import numpy as np
import pytest
from small_models import TEXT, small_model

import nanogpt as ng

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.ipynb"))
HOSTILE = '<script>"&'


def spans(page):
    found = re.findall(r'<span style="[^"]*,([\d.]+)\)"[^>]*>(.*?)</span>', page, re.DOTALL)
    return [float(shade) for shade, _ in found], "".join(html.unescape(text) for _, text in found)


def test_text_is_escaped_and_shaded_by_probability():
    tokens = [ng.Token(0, HOSTILE, 0.9), ng.Token(1, "b", 0.1)]
    page = ng.Generation("", [0, 1], "length", 1, 0, 0, 0, tokens)._repr_html_()
    shades, text = spans(page)
    assert "<script" not in page
    assert text == f"{HOSTILE}b"
    assert shades[0] < shades[1]


def test_a_model_shows_its_facts():
    model = small_model()
    model.create_lora(HOSTILE)
    page = model._repr_html_()
    assert "<script" not in page
    assert all(fact in page for fact in ("genai-v2", "57,840", html.escape(HOSTILE), "cpu"))


def test_attention_shades_the_context():
    generator = ng.Generator(small_model(text=True))
    result = generator.generate("the quick brown fox jumps", 3, 0, inspect="attention")
    shades, text = spans(result.show_attention(1, layer=0).html)
    assert text == ("the quick brown fox jumps"[-19:] + result.details[0].text) * 2
    weights = result.details[1].attention[0]
    np.testing.assert_allclose(
        shades, 0.7 * (weights / weights.max(1)[:, None]).ravel(), atol=0.006
    )
    with pytest.raises(ValueError, match="inspect"):
        generator.generate("the", 1, ignore_eos=True).show_attention()


def test_history_plot():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    history = ng.Trainer(small_model(text=True), 2).fit([TEXT * 9], 20)
    training, validation = history.plot(axes).lines
    assert list(training.get_ydata()) == [entry.loss for entry in history]
    assert validation.get_ydata()[-1] == history.validation_loss


def test_before_and_after():
    pillow = pytest.importorskip("PIL.Image")
    page = ng.before_after(np.full((2, 3), 0.1), np.full((2, 3, 3), 9, np.uint8), exposure=5).html
    before, after = (
        np.asarray(pillow.open(io.BytesIO(base64.b64decode(data))))
        for data in re.findall(r'base64,([^"]+)', page)
    )
    assert (before.tolist(), after.tolist()) == ([[188] * 3] * 2, [[[9] * 3] * 3] * 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Jupyter's own
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_notebooks_run(path, tmp_path, monkeypatch, request):
    client, formats = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("NANOGPT_DEVICE", "cpu")
    monkeypatch.setenv("NANOGPT_THREADS", "1")  # other tests run beside it
    if path.stem == "denoise":
        monkeypatch.setenv(
            "NANOGPT_OIDN_WEIGHTS", str(request.getfixturevalue("shared") / "oidn-weights")
        )
    shortened = re.sub(r"steps=\d+", "steps=9", path.read_text(encoding="utf-8"))
    notebook = client.execute(formats.reads(shortened, 4), cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("text/html" in output.get("data", {}) for output in outputs)
