"""The T4 format of auto-tuning results, version 1.0.0, as Kernel Tuner writes it."""

import datetime
from collections.abc import Iterable, Mapping
from typing import Any

from kernelfarm.model.device import Device
from kernelfarm.model.result import Result, Status

_INVALIDITY = {
    Status.OK: "correct",
    Status.INVALID: "constraints",
    Status.COMPILE_ERROR: "compile",
    Status.WRONG_ANSWER: "correctness",
    Status.TIMEOUT: "timeout",
}


def document(
    name: str,
    sizes: dict[str, int],
    device: Device | None,
    trials: Iterable[tuple[Mapping[str, object], Result]],
    objective: str,
) -> dict[str, Any]:
    """Each trial comes with its configuration."""
    described = device and {key: getattr(device, key) for key in ("backend", "name", "driver")}
    return {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", "benchmark": name, "sizes": sizes, "device": described},
        "results": [_entry(*each, objective) for each in trials],
    }


def _entry(configuration: Mapping[str, object], trial: Result, objective: str) -> dict[str, Any]:
    timing = trial.timing
    measured = [("time", timing and timing.median_s * 1e3, "ms"), ("GFLOP/s", trial.gflop_per_s, "GFLOP/s")]
    measured += [("GB/s", trial.gb_per_s, "GB/s"), ("energy", trial.energy.joules if trial.energy else None, "J")]
    entry = {
        "configuration": configuration,
        "objectives": [objective],
        "times": {"runtimes": [seconds * 1e3 for seconds in timing.samples_s] if timing else []},
        "invalidity": _INVALIDITY.get(trial.status, "runtime"),
        "correctness": int(trial.ok),
        "measurements": [{"name": name, "value": value, "unit": unit} for name, value, unit in measured if value],
    }
    if trial.lease:
        entry["timestamp"] = str(datetime.datetime.fromtimestamp(trial.lease.end, datetime.UTC))
    return entry
