"""Python kernels on the device, in whichever of its server's environments has each framework."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelfarm.conformance.checks import Check, CheckState, Group, all_right, describe
from kernelfarm.conformance.examples import EXAMPLES
from kernelfarm.conformance.launchers import judge_call_timer
from kernelfarm.conformance.subject import ONCE, Subject
from kernelfarm.model.languages import PYTHON_BACKENDS
from kernelfarm.model.result import Result, Status

CASES = Path(__file__).with_name("python_cases")
_FAULTS = {
    "wrong": Status.WRONG_ANSWER,
    "unwritten": Status.WRONG_ANSWER,
    "changes": Status.MEMORY_ERROR,
    "raises": Status.CRASHED,
}
_TRITON_EXAMPLES = ("fused_softmax", "matmul", "layer_norm", "attention")
# A product of doubles of this order takes milliseconds on the quickest cards, and under a second on the slowest.
STREAMED_ORDER = 4096


def check_python(subject: Subject) -> Iterator[Check]:
    if (backend := subject.device.backend) not in PYTHON_BACKENDS:
        return
    for framework in ("torch",) if backend == "cpu" else ("torch", "cupy"):
        right = subject.run_one(path := CASES / f"with_{framework}.py", samples=3, warmup=1)
        yield _unless_absent(framework, [right]) or all_right(Group.PYTHON, framework, [right])
        if right.ok:
            yield _judge_faults(framework, subject.results(subject.submit(path, defines={"FAULT": [*_FAULTS]}, **ONCE)))
    if backend == "cpu":
        return
    names = [f"{CASES / 'streams.py'}:{entry}" for entry in ("kernel", "on_side_stream")]
    own, side = subject.results(subject.submit(names, sizes={"n": STREAMED_ORDER}, samples=5, warmup=1))
    name = "a side stream against the default one"
    yield _unless_absent(name, [own]) or judge_call_timer(Group.PYTHON, name, own, {"on_side_stream": side}, backend)
    for example in _TRITON_EXAMPLES:
        results = subject.results(subject.submit(EXAMPLES / f"python/{example}.py", samples=3, warmup=1))
        yield _unless_absent(f"Triton's {example}", results) or all_right(Group.PYTHON, f"Triton's {example}", results)


def _unless_absent(name: str, results: Sequence[Result]) -> Check | None:
    """A server that offers no such environment is no worse for that."""
    if results[0].status == Status.NO_DEVICE:
        return Check(Group.PYTHON, name, CheckState.SKIPPED, results[0].message, jobs=results)
    return None


def _judge_faults(framework: str, results: Sequence[Result]) -> Check:
    missed = [
        f"'{fault}' should be {status}, and is {describe(result)}"
        for (fault, status), result in zip(_FAULTS.items(), results, strict=True)
        if result.status != status
    ]
    state = CheckState.FAILED if missed else CheckState.PASSED
    return Check(Group.PYTHON, f"faults with {framework}", state, "; ".join(missed), jobs=results)
