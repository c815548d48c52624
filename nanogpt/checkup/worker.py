"""The jobs that touch a driver. They run in a process of their own, and yield what they find."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from .. import _core
from ..device import describe, found_devices, open_device
from ..errors import DeviceError
from .checks import CHECKS, offered

Message = dict[str, Any]


def list_devices(only_cpu: bool) -> Iterator[Message]:
    for index, device in enumerate(found_devices()):
        lines = _core.device_details(index).decode(errors="replace").splitlines()
        yield {"device": asdict(device), "details": dict(s.partition(": ")[::2] for s in lines)}
        if only_cpu:
            return
    if reason := _core.gpu_absence():
        yield {"absence": reason}


def run_checks(device: str, tier: str, skip: int) -> Iterator[Message]:
    """Announces each check first, so that a crash can be blamed on it."""
    abilities = open_device(device)
    if (actual := describe(device).features[0]) != tier:
        raise DeviceError(f"the driver failed a trial product, so {actual} is used instead")
    for name, precision in offered(abilities)[skip:]:
        check = {"name": name, "precision": precision}
        yield check
        try:
            yield check | {"error": CHECKS[name](device, precision)}
        except Exception as error:
            yield check | {"fault": f"{type(error).__name__}: {error}"}
