"""AMD's rocprofv3. A card counts only a few things at once, so each set of counters has a pass of its own."""

import csv
import math
from collections.abc import Iterable, Iterator

from kernelfarm.model.profile import NEAR_CEILING, Advice, Bound, Profile
from kernelfarm.worker.sandbox.policy import Allowances
from kernelfarm.worker.supervisor import Supervised
from kernelfarm_device_server.tools import Pass
from kernelfarm_device_server.tools.installed import ROCPROF, Installed

# A pass fails on a chip that lacks one of its counters, and the others still count.
_SETS = (("VALUBusy", "VALUUtilization"), ("FETCH_SIZE",), ("WRITE_SIZE",), ("LDSBankConflict",), ("MfmaUtil",))
_PERCENTAGES = {
    "VALUBusy": "vector_share",
    "MfmaUtil": "matrix_share",
    "VALUUtilization": "active_lanes",
    "LDSBankConflict": "bank_conflicts",
}
_KIB = ("FETCH_SIZE", "WRITE_SIZE")
_NOTABLE = 0.1
# Its first releases take counters only from a file.
_INPUT = "counters.txt"
MISSING = "rocprofv3 would say more. Install ROCm's rocprofiler-sdk on the device's host, under ROCM_PATH."
_NOTHING = (
    "rocprofv3 read no counters. The host's operator must let the server's user open /dev/kfd and /dev/dri, and on "
    "a Radeon card set its power_dpm_force_performance_level to profile_standard."
)


def passes(installed: Installed) -> list[Pass]:
    output = ("--output-format", "csv", "--output-directory", "rocprof", "--output-file", "pass")
    return [
        Pass(
            ROCPROF,
            Supervised((installed.path, "--input", _INPUT, *output, "--"), allowances=Allowances(installed.folders)),
            {f"rocprof-{counters[0]}.csv": "rocprof/**/*counter_collection.csv"},
            files={_INPUT: f"pmc: {' '.join(counters)}\n".encode()},
        )
        for counters in _SETS
    ]


def read(tables: Iterable[str]) -> Profile:
    """Percentages are weighted by each kernel's time, or by its threads where the table has no times."""
    values: dict[str, list[tuple[float, float]]] = {}
    for row in (row for table in tables for row in _profiled_rows(table)):
        span = _number(row.get("End_Timestamp", "")) - _number(row.get("Start_Timestamp", ""))
        weight = span if span > 0 else _number(row["Grid_Size"]) or 1
        values.setdefault(row["Counter_Name"], []).append((_number(row["Counter_Value"]), weight))
    metrics = {
        name: sum(value * weight for value, weight in own) / sum(weight for _, weight in own) / 100
        for counter, name in _PERCENTAGES.items()
        if (own := values.get(counter))
    }
    if values.keys() >= set(_KIB) and (moved_kib := sum(value for name in _KIB for value, _ in values[name])):
        metrics["dram_bytes"] = 1024 * moved_kib
    if not any(metrics.values()):  # a card whose counters have no clock reads 0
        return Profile(notes=(_NOTHING,))
    if shares := [metrics[name] for name in ("vector_share", "matrix_share") if name in metrics]:
        metrics["compute_share"] = max(shares)
    is_busy = (compute := metrics.get("compute_share", 0)) >= NEAR_CEILING
    return Profile(
        bound=Bound.ARITHMETIC if is_busy else Bound.UNKNOWN,
        reason=f"its arithmetic units are busy for {compute:.0%} of the time" if is_busy else "",
        tool=ROCPROF,
        advice=tuple(_advise(metrics)),
        metrics=metrics,
    )


def _profiled_rows(table: str) -> list[dict[str, str]]:
    """It counts every kernel that the runner starts. The runner starts the same marker before and after the job's."""
    reader, dispatches = csv.DictReader(table.splitlines(), restval=""), dict[float, list[dict[str, str]]]()
    if not {"Dispatch_Id", "Kernel_Name", "Grid_Size", "Counter_Name", "Counter_Value"} <= set(reader.fieldnames or ()):
        return []
    for row in reader:
        dispatches.setdefault(_number(row["Dispatch_Id"]), []).append(row)
    ordered = [dispatches[number] for number in sorted(dispatches)]
    kinds = [(rows[0]["Kernel_Name"], rows[0]["Grid_Size"]) for rows in ordered]
    markers = [at for at, kind in enumerate(kinds) if kind == kinds[-1]]
    return [row for rows in ordered[markers[-2] + 1 : -1] for row in rows] if len(markers) > 1 else []


def _advise(metrics: dict[str, float]) -> Iterator[Advice]:
    if (stalled := metrics.get("bank_conflicts", 0)) > _NOTABLE:
        text = f"Bank conflicts stall its shared memory for {stalled:.0%} of the time. Pad or swizzle the rows."
        yield Advice("bank_conflicts", text, None, stalled)
    if (idle := 1 - metrics.get("active_lanes", 1)) > 2 * _NOTABLE:
        text = f"{idle:.0%} of each wave's lanes are idle. Avoid divergent branches, and fill whole waves."
        yield Advice("divergence", text, None, idle * metrics.get("vector_share", 1))


def _number(text: str) -> float:
    try:
        return number if math.isfinite(number := float(text)) else 0.0
    except ValueError:
        return 0.0
