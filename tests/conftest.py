"""Fixtures: the devices under test, and the folder of outside data."""

import os
import signal
from pathlib import Path

import pytest

import nanogpt as ng


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        help="run only the tests that use a device, on this one; it must exist (repeatable)",
    )


def pytest_configure():
    """A shell's background jobs ignore SIGINT, and the tests of Ctrl-C would then never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        names = metafunc.config.getoption("device") or ["cpu", "vulkan"]
        metafunc.parametrize("device", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("device"):
        items[:] = [item for item in items if "device" in item.fixturenames]


@pytest.fixture
def device(request):
    """The id of each device in turn."""
    required = request.config.getoption("device") or os.environ.get("CI")
    if request.param == "vulkan" and len(ng.devices()) == 1 and not required:
        pytest.skip("no Vulkan driver")
    yield ng.zeros(1, device=request.param).device
    ng.synchronize(request.param)  # the validation layer's complaints arrive here


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    """Keeps the tests, and the processes that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NANOGPT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder named by NANOGPT_TEST_DATA."""
    if not os.environ.get("NANOGPT_TEST_DATA"):
        pytest.skip("NANOGPT_TEST_DATA is not set")
    return Path(os.environ["NANOGPT_TEST_DATA"])
