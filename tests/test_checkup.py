"""`nanogpt devices --check`, on sound devices and on broken drivers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nanogpt as ng
from nanogpt.checkup import checks, gpt_formulas, unet_formulas
from nanogpt.cli import main


@pytest.fixture
def check(capsys):
    return lambda *arguments: (main(["devices", "--check", *arguments]), *capsys.readouterr())


@pytest.fixture
def break_driver(tmp_path, monkeypatch):
    if sys.platform != "linux" or len(ng.devices()) == 1:
        pytest.skip("replaces the Vulkan loader")
    source, shim = Path(__file__).with_name("broken_driver.c"), tmp_path / "libvulkan.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True)
    real = next(w for w in Path("/proc/self/maps").read_text().split() if "/libvulkan.so" in w)
    monkeypatch.setenv("REAL_LOADER", real)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}")
    monkeypatch.setenv("NANOGPT_VULKAN_VALIDATE", "0")
    monkeypatch.setenv("NANOGPT_VULKAN_TIER", "plain")
    return lambda fault="": monkeypatch.setenv("FAULT", fault)


def test_every_tier_of_the_cpu_passes(check):
    status, out, err = check("cpu")
    assert (status, err) == (0, "")
    assert out.startswith(f"nanogpt {ng.__version__}, Python 3.")
    tiers = re.findall(r"^cpu, tier (\w+)$", out, re.MULTILINE)
    assert ng.devices()[0].features[0] in tiers
    assert tiers[-1] == "portable"
    for name in checks.CHECKS:
        assert len(re.findall(rf"ok +{name} +fp32 +error \d\.\de-0[5-9]", out)) == len(tiers)
    assert out.endswith(f"All {8 * len(tiers)} checks passed\n")


@pytest.mark.one_tier
@pytest.mark.parametrize("name", checks.CHECKS)
def test_a_sound_device_passes(name, device):
    assert checks.CHECKS[name](device, "fp32") < checks.ALLOWED["fp32"]


@pytest.mark.parametrize("name", ["attention", "training", "decoding"])
def test_a_wrong_rotation_is_noticed_at_any_precision(name, monkeypatch):
    rope = gpt_formulas.rope
    monkeypatch.setattr(gpt_formulas, "rope", lambda x, base: rope(x, base / 2))
    assert checks.CHECKS[name]("cpu", "fp32") > max(checks.ALLOWED.values())


def test_a_wrong_pooling_is_noticed_in_fp16(monkeypatch):
    stage = unet_formulas.stage_formula

    def shifted(layers, x, skip, upsample, pool):
        return np.roll(stage(layers, x, skip, upsample, pool), pool, 0)

    monkeypatch.setattr(unet_formulas, "stage_formula", shifted)
    assert checks.denoising("cpu", "fp32") > checks.ALLOWED["fp16"]


def test_wrong_answers_fail(break_driver, check):
    break_driver()
    status, out, err = check("vulkan:0")
    assert (status, err) == (1, "nanogpt: 5 of 5 checks failed\n")
    assert re.search(r"driver +\w+.*\n +hardware +vendor 0x.*\n +workgroups +\d+ invocations", out)
    assert re.search(r"FAILED products +fp32 +error \S+, allowed 1e-04", out)


def test_checks_go_on_after_a_crash(break_driver, check):
    break_driver("crash vkCreateComputePipelines")
    status, out, _ = check("vulkan:0")
    assert status == 1
    assert re.findall(r"FAILED (\w+) +fp32 +crashed: Abort", out) == list(checks.CHECKS)
    assert re.search(r"\| +File .*checks.py.* in products", out)


def test_a_hang_ends_its_tier(break_driver, check):
    break_driver("hang vkCreateComputePipelines")
    status, out, _ = check("vulkan:0", "--timeout", "5")
    assert status == 1
    assert re.findall(r"FAILED .*", out) == ["FAILED products  fp32  no answer for 5 s"]


@pytest.mark.parametrize(
    ("command", "doing"),
    [("vkCreateInstance", "looking for devices"), ("vkCreateDevice", "opening")],
)
def test_an_early_crash_is_reported(command, doing, break_driver, check):
    break_driver(f"crash {command}")
    status, out, _ = check("vulkan:0")
    assert status == 1
    assert f"FAILED {doing}  crashed" in out


def test_bad_arguments_are_named(check):
    assert "there is no device 'tpu', only cpu" in check("tpu")[2]
    assert "timeout must" in check("--timeout", "0")[2]
