"""Whether a farm can take a job just now, and what its operator should look at."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kernelfarm.model.device import Device, DeviceState
from kernelfarm.model.overview import WorkerStatus
from kernelfarm.model.tasks import BUILDER
from kernelfarm.model.wording import count

_MOST_NAMED = 3


class Finding(NamedTuple):
    # What the overview's tile says, if this is the worst finding.
    word: str
    text: str
    page: str = "/workers"
    tone: str = "failed"


class Health(NamedTuple):
    # Worst first.
    findings: list[Finding]

    @property
    def word(self) -> str:
        return self.findings[0].word if self.findings else "Good"

    @property
    def tone(self) -> str:
        return self.findings[0].tone if self.findings else "passed"


def health_of(devices: Sequence[Device], workers: Sequence[WorkerStatus], drained: Collection[str]) -> Health:
    return Health([*_stoppages(devices, workers, drained), *_faults(devices, workers), *_drains(workers, drained)])


def _stoppages(
    devices: Sequence[Device], workers: Sequence[WorkerStatus], drained: Collection[str]
) -> Iterator[Finding]:
    """Yield whatever keeps all jobs from running."""
    accepting = [each for each in workers if each.connected and not each.draining]
    if workers and all(each.draining for each in workers):
        remedy = " `kfarm undrain NAME` puts one back." if any(each.name in drained for each in workers) else ""
        yield Finding("All drained", f"Every worker is drained, so no job can start.{remedy}")
        return
    servers = {each.name for each in accepting if each.role != BUILDER}
    if not devices:
        yield Finding("No devices", "No device is connected. Start `kfarm device-server`.", "/devices")
    elif not any(each.state != DeviceState.WITHDRAWN and each.server in servers for each in devices):
        yield Finding("No usable device", "Every device is drained or withdrawn, so no job can run.", "/devices")
    if not any(each.role == BUILDER for each in workers):
        yield Finding("No builder", "No builder is connected, so most kernels can't be built. Start `kfarm builder`.")
    elif not any(each.role == BUILDER and each.compilers for each in accepting):
        yield Finding(
            "No usable builder", "Every builder is drained, withdrawn or away, so most kernels can't be built."
        )


def _faults(devices: Sequence[Device], workers: Sequence[WorkerStatus]) -> Iterator[Finding]:
    sick = [each.id for each in devices if each.state == DeviceState.WITHDRAWN]
    broken = [each.name for each in workers if each.role == BUILDER and each.withdrawn]
    away = [each.name for each in workers if not each.connected]
    word = count(len(sick) + len(broken) + len(away), "fault")
    if sick:
        yield Finding(word, f"{count(len(sick), 'device')} withdrawn: {_named(sick)}.", "/devices?state=withdrawn")
    if broken:
        yield Finding(word, f"{count(len(broken), 'builder')} with a compiler withdrawn: {_named(broken)}.")
    if away:
        yield Finding(word, f"{count(len(away), 'worker')} reconnecting: {_named(away)}.")


def _drains(workers: Sequence[WorkerStatus], drained: Collection[str]) -> Iterator[Finding]:
    if names := [each.name for each in workers if each.name in drained]:
        text = f"{count(len(names), 'worker')} drained: {_named(names)}."
        yield Finding(f"{len(names):,} drained", text, tone="warning")


def _named(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_MOST_NAMED]) + (" and others" if len(distinct) > _MOST_NAMED else "")
