"""Farm.profile(): makes sure that the devices' ceilings are known, and then submits the jobs."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelfarm.client.downloads import Downloads
from kernelfarm.client.git import Revision
from kernelfarm.client.options import Overrides
from kernelfarm.client.run import Run
from kernelfarm.client.selection import select
from kernelfarm.client.submission import Submitter, context_of, finish_or_cancel
from kernelfarm.manifest.plan import read_sweep
from kernelfarm.model.device import Device, DeviceKind
from kernelfarm.model.job import Job, Model, Placement
from kernelfarm.model.result import job_position
from kernelfarm.model.selector import Selector

_PROBES = {"op:copy": "peak_gb_per_s", "op:peak_fma": "peak_gflop_per_s"}


@dataclasses.dataclass(frozen=True)
class Profiler:
    submitter: Submitter
    overrides: Overrides
    devices: Callable[[], Sequence[Device]]
    on_probe: Callable[[Device], object]

    def start(
        self,
        sides: Sequence[Any],
        sizes: Mapping[str, object],
        defines: Mapping[str, object],
        labels: Mapping[str, object] | None,
        todays_manifest: bool,
        downloads: Downloads,
    ) -> Run:
        """Each side is benchmarks. With two, A's jobs come first."""
        with contextlib.ExitStack() as held:
            chosen = [select(side, held, todays_manifest=todays_manifest) for side in sides]
            sweep = read_sweep([benchmark for each in chosen for benchmark in each.benchmarks], sizes, defines)
            plans = [each.plan(sweep, self.overrides.seed or 0) for each in chosen]
            by_side = [self.overrides.apply(plan.jobs) for plan in plans]
            jobs = [job for own in by_side for job in own]
            blobs = {digest: content for plan in plans for digest, content in plan.blobs.items()}
            context = dataclasses.replace(
                context_of("profile", chosen[-1].revision, labels),
                notes=tuple(note for each in chosen for note in each.notes),
                a_jobs=len(by_side[0]) if len(sides) > 1 else 0,
            )
            self._measure_missing_peaks(jobs, blobs)
            return self.submitter.start(jobs, blobs, context, self.overrides.priority, downloads)

    def _measure_missing_peaks(self, jobs: Sequence[Job], blobs: Mapping[str, Path | bytes]) -> None:
        """Run the roofline's probes on each model of device that those jobs will get, unless that has been done."""
        lacking, kinds = list(filter(_lacks, self.devices())), {(job.placement, job.backends): job for job in jobs}
        if not any(job.placement.wait_for_device_s or _may_get(job, lacking) for job in kinds.values()):
            return
        # Only the tracker knows which model a job gets. The build is needed anyway.
        builds = [
            dataclasses.replace(job, placement=dataclasses.replace(job.placement, build_only=True))
            for job in kinds.values()
        ]
        probes: dict[tuple[str, ...], list[Job]] = {}
        for result in self._run(builds, blobs).results:
            if (
                (device := result.device)
                and _lacks(device)
                and device.model not in probes
                and (result.ok or len(jobs) > 1)
            ):
                self.on_probe(device)
                terms = Selector.parse(builds[job_position(result.job)[0] - 1].placement.selector).terms
                placement = Placement(",".join(terms), required=(Model(device.backend, device.name),))
                probes[device.model] = [dataclasses.replace(job, placement=placement) for job in _probes_for(device)]
        if probes:
            self._run([job for own in probes.values() for job in own], {})

    def _run(self, jobs: Sequence[Job], blobs: Mapping[str, Path | bytes]) -> Run:
        context = context_of("probe", Revision(), None)
        return finish_or_cancel(self.submitter.start(jobs, blobs, context, self.overrides.priority))


def _lacks(device: Device) -> list[str]:
    return [name for name, peak in _PROBES.items() if not getattr(device, peak) and device.kind != DeviceKind.SIMULATOR]


def _may_get(job: Job, devices: Sequence[Device]) -> bool:
    return any(
        each.backend in job.backends and Selector.parse(job.placement.selector).matches(each) for each in devices
    )


def _probes_for(device: Device) -> Iterator[Job]:
    with contextlib.ExitStack() as held:
        chosen = select(_lacks(device), held)
        yield from chosen.plan(read_sweep(chosen.benchmarks, {}, {}), 0).jobs
