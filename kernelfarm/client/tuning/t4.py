"""The T4 format of auto-tuning results, version 1.0.0, as Kernel Tuner writes it."""

import datetime
from typing import TYPE_CHECKING, Any

from kernelfarm.model.result import Result, Status

if TYPE_CHECKING:
    from kernelfarm.client.tuning.outcome import Tuning

_INVALIDITY = {
    Status.OK: "correct",
    Status.INVALID: "constraints",
    Status.COMPILE_ERROR: "compile",
    Status.WRONG_ANSWER: "correctness",
    Status.TIMEOUT: "timeout",
}


def document(tuning: "Tuning") -> dict[str, Any]:
    device = tuning.device and {name: getattr(tuning.device, name) for name in ("backend", "name", "driver")}
    return {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", "benchmark": tuning.name, "sizes": tuning.sizes, "device": device},
        "results": [_entry(tuning, trial) for trial in tuning.trials],
    }


def _entry(tuning: "Tuning", trial: Result) -> dict[str, Any]:
    timing = trial.timing
    measured = [("time", timing and timing.median_s * 1e3, "ms"), ("GFLOP/s", trial.gflop_per_s, "GFLOP/s")]
    measured += [("GB/s", trial.gb_per_s, "GB/s")]
    entry = {
        "configuration": tuning.configuration(trial),
        "objectives": ["time"],
        "times": {"runtimes": [seconds * 1e3 for seconds in timing.samples_s] if timing else []},
        "invalidity": _INVALIDITY.get(trial.status, "runtime"),
        "correctness": int(trial.ok),
        "measurements": [{"name": name, "value": value, "unit": unit} for name, value, unit in measured if value],
    }
    if trial.lease:
        entry["timestamp"] = str(datetime.datetime.fromtimestamp(trial.lease.end, datetime.UTC))
    return entry
