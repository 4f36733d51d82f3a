"""Watches a card through NVML. It only reads, and changes no setting."""

import contextlib
import functools
import importlib
import os
import time
from collections.abc import Callable
from typing import Any

from kernelfarm.model.causes import Code, Warned
from kernelfarm_device_server import steps
from kernelfarm_device_server.backends.interface import Watch
from kernelfarm_device_server.steps import Observations

# Another user's short job may be about to end. If it outlasts this wait, the result gets a warning.
PATIENCE_S, POLL_S = 2.0, 0.1
# Bits of nvmlClocksThrottleReasons. The rest say that the card is idle or was told to use those clocks.
_THROTTLES = {0x4: "its power cap", 0x8: "its hardware", 0x20: "heat", 0x40: "heat", 0x80: "its power supply"}


@functools.cache
def _library() -> Any:
    with contextlib.suppress(ImportError):
        nvml = importlib.import_module("pynvml")
        with contextlib.suppress(nvml.NVMLError):
            nvml.nvmlInit()
            return nvml
    return None


def _read(query: Callable[..., Any], *arguments: object) -> Any:
    """Many queries aren't supported on a given card, or under MIG."""
    try:
        return query(*arguments)
    except _library().NVMLError:
        return None


def driver_release() -> str:
    release = _library() and _read(_library().nvmlSystemGetDriverVersion)
    return f", driver {release}" if release else ""


@functools.cache
def _card(identity: str) -> Any:
    names = (f"{prefix}-{identity}" for prefix in ("GPU", "MIG") if _library())
    return next(filter(None, (_read(_library().nvmlDeviceGetHandleByUUID, name) for name in names)), None)


def energy_mj(identity: str) -> int | None:
    return _read(_library().nvmlDeviceGetTotalEnergyConsumption, card) if (card := _card(identity)) else None


def watch(identity: str) -> Watch:
    return CardWatch(card) if (card := _card(identity)) else Watch()


class CardWatch(Watch):
    def __init__(self, card: Any) -> None:
        self._nvml, self._card = _library(), card
        self._others_before, self._own = 0, steps.Watch()

    def begin(self, step: steps.Watch) -> None:
        self._own = step
        # A process that outlasted the previous wait is unlikely to end soon, so don't wait again.
        deadline = time.monotonic() + (0 if self._others_before else PATIENCE_S)
        while (others := self._count_others()) and time.monotonic() < deadline:
            time.sleep(POLL_S)
        self._others_before = others

    def end(self, own_s: float) -> Observations:
        nvml, card = self._nvml, self._card
        reasons = _read(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, card) or 0
        causes = dict.fromkeys(cause for bit, cause in _THROTTLES.items() if reasons & bit)
        warnings = [Warned(Code.THROTTLED, f"the card was throttled by {cause}") for cause in causes]
        if others := max(self._others_before, self._count_others()):
            warnings.append(Warned(Code.OTHER_LOAD, f"the card had other processes on it: {others}"))
        conditions = {
            "sm_clock_mhz": _read(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": _read(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_MEM),
            "temperature_c": _read(nvml.nvmlDeviceGetTemperature, card, nvml.NVML_TEMPERATURE_GPU),
        }
        return Observations(tuple(warnings), {name: value for name, value in conditions.items() if value is not None})

    def _count_others(self) -> int:
        pids = [each.pid for each in _read(self._nvml.nvmlDeviceGetComputeRunningProcesses, self._card) or ()]
        ours = {os.getpid(), *self._own.siblings}
        # In a container, NVML gives the host's process ids, so the job's own are among the unknown ones.
        return max(0, sum(pid not in ours for pid in pids) - (0 if os.getpid() in pids else self._own.processes))
