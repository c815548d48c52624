"""The example that trains a convolutional classifier."""

import re
import runpy
import sys
from pathlib import Path

EXAMPLE = str(Path(__file__).parent.parent / "examples" / "classifier.py")


def test_it_learns_its_shapes(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE, "--steps=250", "--device=cpu"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert float(re.search(r"accuracy.* (.+)%", capsys.readouterr().out)[1]) > 80
