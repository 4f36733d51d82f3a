"""Host functions that launch a kernel, and the timer for whole calls against the events around that kernel."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernelfarm.conformance.checks import Check, CheckState, Group, all_right, is_right
from kernelfarm.conformance.subject import Subject
from kernelfarm.conformance.timing import CHAIN
from kernelfarm.manifest.benchmark import Benchmark
from kernelfarm.model.backends import REGISTRY
from kernelfarm.model.result import Result, Timer

_ENTRIES = {"default stream": "on_default_stream", "side stream": "on_side_stream"}
_SIZES = [256 << 3 * step for step in range(6)]
_TIMING: dict[str, Any] = {"samples": 5, "warmup": 1, "cache": "warm"}
# Beside a kernel this long, the delays that the events' wait for the device adds are a few percent.
_LONG_ENOUGH_S = 2e-3
# Wide enough for a card's clock to change between two jobs. A timer that misses a stream reads about 1%.
_LEAST_RATIO, _MOST_RATIO = 2 / 3, 3 / 2


def check_launchers(subject: Subject) -> Iterator[Check]:
    if not REGISTRY[subject.device.backend].host_compiler:
        return
    for size in _SIZES:
        kernel = subject.run_one(CHAIN, sizes={"n": size}, **_TIMING)
        if not kernel.timing or min(kernel.timing.samples_s) >= _LONG_ENOUGH_S:
            break
    calls = subject.results(subject.submit([_launcher(entry, size) for entry in _ENTRIES.values()], **_TIMING))
    for name, call in zip(_ENTRIES, calls, strict=True):
        yield all_right(Group.LAUNCHERS, name, [call])
    by_entry = dict(zip(_ENTRIES.values(), calls, strict=True))
    yield judge_call_timer(Group.LAUNCHERS, "their timer against the events", kernel, by_entry, subject.device.backend)


def judge_call_timer(group: Group, name: str, kernel: Result, calls: Mapping[str, Result], backend: str) -> Check:
    """Each call launches that kernel once, so it must take about as long."""
    jobs = [kernel, *calls.values()]
    timings = [each.timing for each in jobs if each.timing]
    if len(timings) < len(jobs) or not all(map(is_right, jobs)):
        return all_right(group, name, jobs)
    events, *own = timings
    # By the quickest samples, since a busy moment makes a kernel seem longer than it is.
    ratios = [min(each.samples_s) / min(events.samples_s) for each in own]
    timers = " and ".join(dict.fromkeys(each.timer for each in own))
    message = f"the {timers} timer reads {' and '.join(f'{each:.0%}' for each in ratios)} of the kernel's own time"
    state = CheckState.PASSED
    if timers not in (Timer.CUPTI, Timer.DEVICE) or not all(_LEAST_RATIO <= each <= _MOST_RATIO for each in ratios):
        state = CheckState.FAILED
    elif backend == "cuda" and timers != Timer.CUPTI:
        state, message = CheckState.SKIPPED, f"{message}, but CUPTI wasn't used: {'; '.join(jobs[1].warnings)}"
    figures = {f"{entry}_ratio": ratio for entry, ratio in zip(calls, ratios, strict=True)}
    return Check(group, name, state, message, figures, jobs)


def _launcher(entry: str, size: int) -> Benchmark:
    vector = {"dtype": "float32", "shape": ["n"]}
    return Benchmark(
        entry,
        files={name: CHAIN.with_name(name).read_text() for name in ("launchers.cu", "chain.cu")},
        sizes={"n": size},
        args={"x": vector, "y": {**vector, "expect": 2}},
        launch={"source": "launchers.cu", "entry": entry, "args": ["y", "x", "n"]},
    )
