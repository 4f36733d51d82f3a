"""NVIDIA's Nsight Compute. Its report is read through two of its own pages, as CSV."""

import csv
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernelfarm.model.instruments import users_path
from kernelfarm.model.profile import MOST_LINES, NEAR_CEILING, Advice, Bound, HotLine, Profile
from kernelfarm.worker.sandbox.policy import Allowances
from kernelfarm.worker.supervisor import Supervised
from kernelfarm_device_server.tools import Pass
from kernelfarm_device_server.tools.installed import NCU, Installed

REPORT, LOG, DETAILS, SOURCE = "profile.ncu-rep", "ncu.log", "ncu-details.csv", "ncu-source.csv"
# The job's sources are put in this folder, for the report to hold. It finds each by its name, at any depth.
_SOURCES = "sources"
# Each kernel is replayed dozens of times.
MOST_KERNELS = 64
_SECTIONS = (
    *("SpeedOfLight", "SpeedOfLight_RooflineChart", "ComputeWorkloadAnalysis", "MemoryWorkloadAnalysis"),
    *("MemoryWorkloadAnalysis_Tables", "SchedulerStats", "WarpStateStats", "InstructionStats", "LaunchStats"),
    *("Occupancy", "SourceCounters"),
)
# By the label and unit that the details page has. All are percentages.
_METRICS = {
    "Memory Throughput": "memory_share",
    "DRAM Throughput": "dram_share",
    "Compute (SM) Throughput": "compute_share",
    "Achieved Occupancy": "achieved_occupancy",
    "L1/TEX Hit Rate": "l1_hit_rate",
    "L2 Hit Rate": "l2_hit_rate",
}
_SAMPLES = "# Samples"
_GLOBAL, _SHARED = "L2 Theoretical Sectors Global Excessive", "L1 Wavefronts Shared Excessive"
# The source page's column that says where a rule's trouble is. Rules with the same one are about the same trouble.
_COLUMNS = {
    **dict.fromkeys(("UncoalescedGlobalAccess", "MemoryCacheAccessPattern"), _GLOBAL),
    **dict.fromkeys(("UncoalescedSharedAccess", "SharedMemoryConflicts"), _SHARED),
    "CPIStall": _SAMPLES,
}
# Those rules name the trouble, and leave its remedy to a guide.
_REMEDIES = {
    _GLOBAL: "Have neighbouring threads touch neighbouring addresses.",
    _SHARED: "Pad or swizzle the rows, so that a warp's threads use different banks.",
}
_POINTER = re.compile(r"\b(See|Check|Look at) the\b.*\b(Guide|table|page|section)")
_MOST_SENTENCES = 3
_FORBIDDEN = (
    "Nsight Compute may not read the card's counters (ERR_NVGPUCTRPERM). The host's operator must load the nvidia "
    "module with NVreg_RestrictProfilingToAdminUsers=0, since the sandbox has no capabilities."
)
MISSING = "Nsight Compute would say more. Install it on the device's host, with ncu on PATH or under CUDA_HOME."


@dataclass
class _Kernel:
    name: str
    duration_ns: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    # Each rule's name, its words, and the share of this kernel's time that it may save.
    rules: list[tuple[str, str, float]] = field(default_factory=list)


def passes(installed: Installed, sources: Mapping[str, bytes], *, is_cold: bool) -> list[Pass]:
    measuring = (
        *(word for section in _SECTIONS for word in ("--section", section)),
        *("--clock-control", "none", "--cache-control", "all" if is_cold else "none", "--profile-from-start", "off"),
        *("--launch-count", str(MOST_KERNELS), "--target-processes", "application-only"),
        *("--import-source", "yes", "--source-folders", _SOURCES, "--log-file", LOG, "--export", REPORT),
    )
    reading = (installed.path, "--import", REPORT, "--csv", "--print-units", "base")
    pages = {DETAILS: reading, SOURCE: (*reading, "--page", "source", "--print-source", "cuda,sass")}
    program = Supervised((installed.path, *measuring), afterwards=pages, allowances=Allowances(installed.folders))
    files = {f"{_SOURCES}/{at}/{posixpath.basename(path)}": sources[path] for at, path in enumerate(sources)}
    return [Pass(NCU, program, {name: name for name in (REPORT, LOG, DETAILS, SOURCE)}, files=files)]


def read(log: str, details: str, source: str, paths: Sequence[str]) -> Profile:
    """The bound and the metrics are those of the kernel that takes longest. The advice is of all of them."""
    if not (kernels := _kernels_in(details)):
        errors = " ".join(dict.fromkeys(re.findall(r"^==(?:ERROR|WARNING)== (.*)", log, re.MULTILINE)))[:500]
        is_forbidden = "ERR_NVGPUCTRPERM" in log
        return Profile(notes=(_FORBIDDEN if is_forbidden else f"Nsight Compute profiled no kernel. {errors}".strip(),))
    longest, by_line = max(kernels, key=lambda each: each.duration_ns), _lines_in(source, paths)
    samples = sum((columns[_SAMPLES] for columns in by_line.values()), Counter[str]())
    lines = (HotLine(place, own / samples.total()) for place, own in samples.most_common(MOST_LINES))
    memory, compute = (longest.metrics.get(name, 0) for name in ("memory_share", "compute_share"))
    bound = Bound.BANDWIDTH if memory > compute else Bound.ARITHMETIC
    subject = f"'{_short(longest.name)}'" if len(kernels) > 1 else "it"
    return Profile(
        bound=bound if max(memory, compute) >= NEAR_CEILING else Bound.LATENCY if memory or compute else Bound.UNKNOWN,
        reason=f"{subject} keeps its busiest memory unit at {memory:.0%} of its peak, and its cores at {compute:.0%}",
        tool=NCU,
        advice=tuple(_advice_for(kernels, by_line)),
        lines=tuple(lines),
        metrics=longest.metrics,
        notes=(f"Only its first {MOST_KERNELS} kernels were profiled.",) if len(kernels) >= MOST_KERNELS else (),
    )


def _kernels_in(details: str) -> list[_Kernel]:
    kernels: dict[str, _Kernel] = {}
    for row in csv.DictReader((line for line in details.splitlines() if line.startswith('"')), restval=""):
        kernel = kernels.setdefault(row.get("ID", ""), _Kernel(row.get("Kernel Name", "")))
        label, unit, value = (row.get(f"Metric {part}", "") for part in ("Name", "Unit", "Value"))
        if label == "Duration":
            kernel.duration_ns = _number(value)
        elif label in _METRICS and unit == "%":
            kernel.metrics[_METRICS[label]] = _number(value) / 100
        # A "local" estimate is of one unit's own efficiency, and says nothing of the kernel's time.
        elif row.get("Rule Type") in ("OPT", "WRN") and row.get("Estimated Speedup Type") != "local":
            if row.get("Rule Name") == "SOLBottleneck":  # it only repeats the bound
                continue
            gain = _number(row.get("Estimated Speedup", "")) / 100
            kernel.rules.append((row.get("Rule Name", ""), row.get("Rule Description", ""), gain))
    return [each for each in kernels.values() if each.duration_ns > 0]


def _lines_in(source: str, paths: Sequence[str]) -> dict[str, dict[str, Counter[str]]]:
    """Return the totals by kernel, by column and by the user's line. A row with no line is one instruction's."""
    totals: dict[str, dict[str, Counter[str]]] = {}
    path, function, header = None, "", list[str]()
    # The text of a source line is quoted as it is, with its quotation marks and any carriage return. So columns are
    # counted from the end.
    for line in source.split("\n"):
        match line.strip().removeprefix('"').removesuffix('"').split('","'):
            case ["File Path" | "File Name", file]:
                path = users_path(file, paths)
            case ["Function Name", function]:
                pass
            case ["Line No", *header]:
                pass
            case [number, *values] if path and number.isdecimal():
                columns = totals.setdefault(function, {name: Counter() for name in (_SAMPLES, _GLOBAL, _SHARED)})
                for name, value in zip(reversed(header), reversed(values), strict=False):
                    if name in columns and (amount := round(_number(value))) > 0:
                        columns[name][f"{path}:{number}"] += amount
    return totals


def _advice_for(kernels: Sequence[_Kernel], by_line: dict[str, dict[str, Counter[str]]]) -> Iterator[Advice]:
    total_ns, seen = sum(each.duration_ns for each in kernels), set[tuple[str, str]]()
    rules = ((gain * it.duration_ns / total_ns, it.name, rule, text) for it in kernels for rule, text, gain in it.rules)
    for gain, kernel, rule, text in sorted(rules, key=lambda each: -each[0]):
        if (trouble := (kernel, _COLUMNS.get(rule, rule))) not in seen:
            seen.add(trouble)
            places = by_line.get(kernel, {}).get(trouble[1], Counter()).most_common(1)
            whose = f"In '{_short(kernel)}': " if len(kernels) > 1 else ""
            words = f"{whose}{_shortened(text)} {_REMEDIES.get(trouble[1], '')}".strip()
            yield Advice(rule, words, places[0][0] if places else None, gain)


def _shortened(description: str) -> str:
    """Keep the finding, and leave out what only points to the tool's own pages."""
    sentences = re.split(r"(?<=\.) +(?=[A-Z])", re.sub(r" \(https?://[^)]*\)", "", description))
    kept = [each for each in sentences if not (_POINTER.search(each) or "Guide" in each)]
    return " ".join(kept[:_MOST_SENTENCES])


def _short(name: str) -> str:
    return name.partition("(")[0].removeprefix("void ")[:80]


def _number(text: str) -> float:
    """Some locales group the digits. What isn't a number, such as "n/a", counts as 0."""
    found = re.fullmatch(r"[\d,]{1,30}(\.\d*)?", text)
    return number if found and math.isfinite(number := float(text.replace(",", "") or 0)) else 0.0
