"""A loader or a driver that is missing or broken, and a device that is lost during work."""

from pathlib import Path

import pytest
from faulty_system import on_faulty_system_fixture  # noqa: F401
from test_allocation_failures import CONFIG, IDS
from unet_fixtures import random_frame
from unet_formulas import random_network, tza_bytes

import nanogpt as ng
from nanogpt.cli import main

pytestmark = pytest.mark.one_tier
INITIALIZATION_FAILED, DEVICE_LOST = -3, -4


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("for Vulkan devices")
    return device


def work_by_default(system, broken):
    """Prints what `nanogpt devices` prints."""
    system.no_loader, system.pose_as_gpu = broken == "loader", True
    system.break_command(broken, INITIALIZATION_FAILED)
    model = ng.GPT(CONFIG)
    assert model.device == "cpu"
    assert float(ng.Trainer(model).step(IDS, IDS)) > 0
    with pytest.raises(ng.DeviceError):
        ng.zeros(1, device="vulkan")
    assert main(["devices"]) == 0


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        ("loader", "the Vulkan loader (libvulkan.so.1) is not installed"),
        ("vkCreateInstance", "Vulkan did not start (VkResult -3)"),
        ("vkEnumeratePhysicalDevices", "no Vulkan driver found a GPU (VkResult -3)"),
        ("vkEnumerateDeviceExtensionProperties", "its driver did not list its extensions"),
        ("vkCreateDevice", "could not start (VkResult -3)"),
        ("vkCreateFence", "could not make command buffers (VkResult -3)"),
    ],
)
def test_the_cpu_stands_in_and_the_reason_is_given(on_faulty_system, gpu, broken, reason):
    lines = on_faulty_system(work_by_default, broken, NANOGPT_DEVICE="").splitlines()
    assert lines[0].startswith("* cpu")
    assert lines[-1].startswith("No GPU is used: ")
    assert lines[-1].endswith(reason)


@pytest.mark.parametrize("library", ["missing.so", "driver.json"])
def test_a_driver_whose_library_does_not_load(on_faulty_system, tmp_path, library):
    manifest = tmp_path / "driver.json"
    driver = f'{{"library_path": "{tmp_path / library}", "api_version": "1.3.0"}}'
    manifest.write_text(f'{{"file_format_version": "1.0.0", "ICD": {driver}}}')
    settings = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(manifest))
    settings |= {"NANOGPT_DEVICE": "", "NANOGPT_VULKAN_VALIDATE": "", "VK_LOADER_DEBUG": "none"}
    out = on_faulty_system(work_by_default, "", **settings)
    assert "No GPU is used: no Vulkan driver" in out or "libvulkan" in out


def lose_the_device(system, device, command, path):
    model = ng.GPT(CONFIG, device=device)
    trainer, generator = ng.Trainer(model, 2), ng.Generator(model)
    unet, step = ng.UNet(tza_bytes(random_network(1)), device), ng.compile(lambda x: x + 1)
    x = step(ng.ones(3, device=device))

    def lose(entry):
        nonlocal saved
        if entry.step == 2:
            saved = Path(path).read_bytes()
            system.break_command(command, DEVICE_LOST)

    saved, options = None, {"checkpoint": path, "checkpoint_every": 0, "validation": None}
    with pytest.raises(ng.DeviceError, match="was lost"):
        trainer.fit(IDS.ravel().repeat(9), 50, callbacks=[lose], **options)
    system.break_command("", 0)
    for use in (
        lambda: trainer.step(IDS, IDS),
        lambda: trainer.save(path),
        lambda: model.save(path),
        lambda: generator.generate([1]),
        lambda: list(generator.stream([1])),
        lambda: unet.denoise(random_frame(9, 9)[0]),
        lambda: step(x),
        lambda: ng.ones(3, device=device),
        x.numpy,
    ):
        with pytest.raises(ng.DeviceError, match="was lost"):
            use()
    assert Path(path).read_bytes() == saved
    assert ng.Trainer.load(path, "cpu").steps_done == 2


@pytest.mark.parametrize("command", ["vkQueueSubmit", "vkGetFenceStatus"])
def test_a_lost_device_refuses_all_work_and_spoils_no_file(
    on_faulty_system, gpu, command, tmp_path
):
    on_faulty_system(lose_the_device, gpu, command, str(tmp_path / "run.zip"))
