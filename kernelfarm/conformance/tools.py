"""The profiler, the meter of energy, the sanitizer and a user's own command, each as this device's host has them."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelfarm.conformance.checks import Check, CheckState, Group, all_right, describe, is_right, lacks_compiler
from kernelfarm.conformance.elementwise import elementwise
from kernelfarm.conformance.subject import ONCE, Subject
from kernelfarm.model.causes import Code
from kernelfarm.model.device import DeviceKind
from kernelfarm.model.profile import Bound
from kernelfarm.model.result import Result, Status

_BOUNDS = {"op:copy": Bound.BANDWIDTH, "op:peak_fma": Bound.ARITHMETIC}
# From a small board to a rack's largest card. A wrong unit is out by a thousand times.
_LEAST_WATTS, _MOST_WATTS = 0.5, 3000
# Neither changes the answer, so only a sanitizer can find them. Each has the back ends that it is tried on.
_UNSAFE = {
    "a read past a buffer": ("y[i] = 2 * x[i] + 0 * (((volatile GLOBAL float *)x)[i + 1] > 0);", ("cpu", "cuda")),
    "a race": (
        "__shared__ volatile int last; last = i; int seen = last; y[i] = seen < 0 ? 0 : 2 * x[i];",
        ("cuda",),
    ),
}
# It writes how many cards its driver shows it.
_COUNT_CARDS = """import ctypes, os, sys
count = ctypes.c_int(1)
if sys.argv[1] == "cuda":
    driver = ctypes.CDLL("libcuda.so.1")
    assert not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count))
if sys.argv[1] == "rocm":
    runtime = ctypes.CDLL(os.environ.get("ROCM_PATH", "/opt/rocm") + "/lib/libamdhip64.so")
    assert not runtime.hipGetDeviceCount(ctypes.byref(count))
with open("cards.txt", "w") as file:
    file.write(str(count.value))
"""


def check_tools(subject: Subject) -> Iterator[Check]:
    profiled = subject.results(subject.submit_profile(list(_BOUNDS), samples=5, warmup=1))
    yield (ran := all_right(Group.TOOLS, "profiles", profiled))
    if ran.state == CheckState.PASSED:
        yield Check(Group.TOOLS, "bounds", *judge_bounds(profiled))
        yield Check(Group.TOOLS, "counters", *judge_counters(profiled[0], subject.device.profiler))
        metered = subject.run_one("op:peak_fma", energy=True, **ONCE)
        yield Check(Group.TOOLS, "energy", *judge_energy(metered), jobs=[metered])
    yield from _check_sanitizer(subject)
    yield _check_command(subject)


def judge_bounds(results: Sequence[Result]) -> tuple[CheckState, str]:
    """A busy host can keep a kernel from its ceiling, and can't put it at the other one."""
    found = [each.profile.bound if each.profile else Bound.UNKNOWN for each in results]
    message = " and ".join(f"{name} is bound by {bound}" for name, bound in zip(_BOUNDS, found, strict=True))
    wrong = {bound for bound, right in zip(found, _BOUNDS.values(), strict=True) if bound != right}
    if not wrong:
        return CheckState.PASSED, message
    return CheckState.FAILED if wrong & {*_BOUNDS.values()} else CheckState.SKIPPED, message


def judge_counters(result: Result, profiler: str) -> tuple[CheckState, str]:
    assert result.profile
    tool, notes = result.profile.tool, " ".join(result.profile.notes)
    if tool == (profiler or "perf"):
        return CheckState.PASSED, f"{tool} read them"
    return CheckState.FAILED if profiler else CheckState.SKIPPED, notes


def judge_energy(result: Result) -> tuple[CheckState, str]:
    if not result.ok:
        return CheckState.FAILED, describe(result)
    if not (energy := result.energy):
        return CheckState.SKIPPED, result.warning_for(Code.NO_ENERGY) or ""
    is_likely = _LEAST_WATTS <= energy.watts <= _MOST_WATTS
    return CheckState.PASSED if is_likely else CheckState.FAILED, f"{energy.meter} reads {energy.watts:.3g} W"


def judge_finding(result: Result) -> tuple[CheckState, str]:
    if lacks_compiler(result):
        return CheckState.SKIPPED, result.message
    if result.status == Status.MEMORY_ERROR and any(f"{file}:3" in result.message for file in ("k.c", "k.cu")):
        return CheckState.PASSED, describe(result)
    return CheckState.FAILED, f"it should be memory_error at line 3, and was {describe(result)}"


def _check_sanitizer(subject: Subject) -> Iterator[Check]:
    device = subject.device
    if not (unsafe := {name: code for name, (code, backends) in _UNSAFE.items() if device.backend in backends}):
        return
    if not device.sanitizer:
        yield Check(Group.TOOLS, "sanitizer", CheckState.SKIPPED, "its server has none")
        return
    benchmarks = [elementwise(), *map(elementwise, unsafe.values())]
    right, *bad = subject.results(subject.submit(benchmarks, sanitize=True, **ONCE))
    yield all_right(Group.TOOLS, "sanitizer", [right])
    for name, result in zip(unsafe, bad, strict=True) if is_right(right) else ():
        yield Check(Group.TOOLS, name, *judge_finding(result), jobs=[result])


def _check_command(subject: Subject) -> Check:
    device, printed = subject.device, bytearray()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "count.py").write_text(_COUNT_CARDS)
        argv = ["python", "count.py", device.backend if device.kind == DeviceKind.GPU else ""]
        options = {"folder": folder, "send": ["count.py"], "fetch": ["cards.txt"], "on": device, "timeout": 60}
        result = subject.farm.exec(argv, on_output=lambda _, data: printed.extend(data), **options)
        cards = path.read_text() if (path := Path(folder, "cards.txt")).exists() else None
    if not result.ok:
        state, message = CheckState.FAILED, f"{describe(result)} {printed[-300:].decode(errors='replace')}".strip()
    elif cards != "1":
        state, message = CheckState.FAILED, f"it saw {cards} cards" if cards else "its file didn't come back"
    else:
        state, message = CheckState.PASSED, ""
    return Check(Group.TOOLS, "a command", state, message, jobs=[result])
