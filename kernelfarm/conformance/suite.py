"""Runs the groups of checks on one device."""

from collections.abc import Collection, Iterator

from kernelfarm.conformance.checks import Check, CheckState, Group
from kernelfarm.conformance.examples import check_examples
from kernelfarm.conformance.faults import check_faults
from kernelfarm.conformance.launchers import check_launchers
from kernelfarm.conformance.operators import check_operators
from kernelfarm.conformance.python import check_python
from kernelfarm.conformance.subject import Subject
from kernelfarm.conformance.timing import check_comparison, check_timer
from kernelfarm.conformance.tools import check_tools
from kernelfarm.model.device import Device, DeviceKind, DeviceState

_GROUPS = {
    Group.EXAMPLES: check_examples,
    Group.OPERATORS: check_operators,
    Group.TIMER: check_timer,
    Group.LAUNCHERS: check_launchers,
    Group.PYTHON: check_python,
    Group.COMPARISON: check_comparison,
    Group.TOOLS: check_tools,
    Group.FAULTS: check_faults,
}


def run_suite(subject: Subject, groups: Collection[Group] = tuple(Group)) -> Iterator[Check]:
    """Yield each check as it ends."""
    for group in (each for each in Group if each in groups):
        # The device is looked up again, since the last group may have cost the farm this device.
        now = next((each for each in subject.farm.devices() if each.id == subject.device.id), None)
        if obstacle := _obstacle(now):
            yield Check(group, "all", *obstacle)
        else:
            yield from _GROUPS[group](subject)


def _obstacle(device: Device | None) -> tuple[CheckState, str] | None:
    if device is None:
        return CheckState.FAILED, "the device has left the farm"
    if device.problem:
        return CheckState.FAILED, f"the device is withdrawn, as {device.problem}"
    if device.state == DeviceState.DRAINING:
        return CheckState.SKIPPED, "its server is drained, and takes no jobs"
    if device.kind == DeviceKind.SIMULATOR:
        return CheckState.SKIPPED, "it is a simulator, for --sanitize"
    return None
