"""The report for a bug ticket. This process never touches a driver."""

import os
import platform
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import __version__
from ..arguments import number
from ..errors import DeviceError
from .checks import ALLOWED
from .isolation import Outcome, isolated

_SETTINGS = ("NANOGPT_CPU_", "NANOGPT_THREADS", "NANOGPT_VULKAN_", "VK_", "MVK_")
_OUTPUT_LINES = 20


def check_devices(wanted: Sequence[str], timeout: float, show: Callable[[str], None]) -> None:
    """Reports on the devices with these ids, or on all. Raises DeviceError if a check fails."""
    report = _Report(number("timeout", timeout, "(0, inf)"), show)
    report.describe_system()
    for found in report.find_devices(wanted):
        report.check_device(found["device"], found["details"])
    if report.failed:
        raise DeviceError(f"{report.failed} of {report.failed + report.passed} checks failed")
    show(f"\nAll {report.passed} checks passed")


def _means(name: str, device_id: str) -> bool:
    return name in (device_id, device_id.partition(":")[0])


class _Report:
    def __init__(self, timeout: float, show: Callable[[str], None]) -> None:
        self._timeout, self._show = timeout, show
        self.passed = self.failed = 0

    def describe_system(self) -> None:
        self._show(
            f"nanogpt {__version__}, Python {platform.python_version()}, NumPy {np.__version__}"
        )
        self._show(platform.platform())
        for name, value in sorted(os.environ.items()):
            if name.startswith(_SETTINGS):
                self._show(f"{name}={value}")

    def find_devices(self, wanted: Sequence[str]) -> list[dict[str, Any]]:
        only_cpu = set(wanted) == {"cpu"}
        outcome = isolated("list_devices", only_cpu, timeout=self._timeout, variables={})
        found = [message for message in outcome.messages if "device" in message]
        for message in outcome.messages[len(found) :]:
            self._show(f"No GPU is used: {message['absence']}")
        ids = [message["device"]["id"] for message in found]
        if outcome.fault:
            self._fail("looking for devices", outcome.fault)
            self._quote(outcome)
        elif missing := [name for name in wanted if not any(_means(name, i) for i in ids)]:
            raise DeviceError(f"there is no device {missing[0]!r}, only {', '.join(ids)}")
        return [m for m in found if any(_means(name, m["device"]["id"]) for name in wanted or ids)]

    def check_device(self, device: dict[str, Any], details: dict[str, str]) -> None:
        facts = f"{device['kind']}, {device['memory'] / 2**30:.1f} GiB"
        self._show(f"\n{device['id']}: {device['name']} ({facts})")
        for name, value in details.items():
            self._show(f"  {name:11} {value}")
        for tier in reversed(details["tiers"].split(", ")):
            self._show(f"\n{device['id']}, tier {tier}")
            self._check_tier(device["id"], tier)

    def _check_tier(self, device: str, tier: str, skip: int = 0) -> None:
        """After a crash it goes on with the next check, and after a hang with the next tier."""
        variables = {"NANOGPT_CPU_TIER" if device == "cpu" else "NANOGPT_VULKAN_TIER": tier}
        outcome = isolated(
            "run_checks", device, tier, skip, timeout=self._timeout, variables=variables
        )
        begun, ended, failed_before = outcome.messages[::2], outcome.messages[1::2], self.failed
        for result in ended:
            self._judge(result)
        interrupted = len(begun) > len(ended)
        if outcome.fault or interrupted:
            doing = _label(begun[-1]) if interrupted else "closing" if begun else "opening"
            self._fail(doing, outcome.fault or "ended early")
        if self.failed > failed_before:
            self._quote(outcome)
        if interrupted and not outcome.hung:
            self._check_tier(device, tier, skip + len(begun))

    def _judge(self, result: dict[str, Any]) -> None:
        allowed = ALLOWED[result["precision"]]
        if "fault" in result:
            self._fail(_label(result), result["fault"])
        elif result["error"] <= allowed:
            self.passed += 1
            self._show(f"  ok     {_label(result)}  error {result['error']:.1e}")
        else:
            self._fail(_label(result), f"error {result['error']:.1e}, allowed {allowed:.0e}")

    def _fail(self, what: str, why: str) -> None:
        self.failed += 1
        self._show(f"  FAILED {what}  {why}")

    def _quote(self, outcome: Outcome) -> None:
        for line in outcome.output.splitlines()[-_OUTPUT_LINES:]:
            self._show(f"    | {line[:300]}")


def _label(check: dict[str, Any]) -> str:
    return f"{check['name']:9} {check['precision']}"
