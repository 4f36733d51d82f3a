"""What comes after a job's timing and its last check: its energy, and why it takes as long as it does.

These passes are neither timed nor checked. A tool that fails costs the profile its part, and never the result.
"""

import csv
import dataclasses

from kernelfarm.model.causes import Code, Phase, Warned
from kernelfarm.model.device import DeviceKind
from kernelfarm.model.draws import FIRST_DRAW
from kernelfarm.model.job import CacheMode, Instrument
from kernelfarm.model.profile import Energy, Profile
from kernelfarm.model.result import TaskFailedError, Timing
from kernelfarm_device_server.attachments import Attachments
from kernelfarm_device_server.executor import Execution
from kernelfarm_device_server.measure import Measurement, first_steps
from kernelfarm_device_server.shared_memory import traffic_of
from kernelfarm_device_server.slots import Slots
from kernelfarm_device_server.steps import Fill, Investigate, LaunchFirst, MeasurePower, RunProfiled
from kernelfarm_device_server.tools import Pass, installed, nsight_compute, rocprof

_MISSING = {"cuda": nsight_compute.MISSING, "rocm": rocprof.MISSING}


async def look_further(run: Execution, slots: Slots, measured: Measurement, attachments: Attachments) -> None:
    """Add to a measurement whose runner still has the job loaded. All this has a --timeout of its own."""
    job, timing = run.tasks[0].job, measured.timing
    assert timing
    run.spent_s, run.phase = 0.0, Phase.PROFILING
    await run.check(Fill(slots.first, FIRST_DRAW))
    await run.run(LaunchFirst(slots.first))
    (power,) = await run.run(MeasurePower(timing.median_s))
    if power.watts:
        measured.energy = Energy(power.watts * timing.median_s, power.watts, power.meter)
    elif job.policy.energy:
        measured.warnings.append(Warned(Code.NO_ENERGY, f"its energy is unknown: {power.problem}"))
    if job.policy.instrument != Instrument.PROFILER:
        return
    buffer_bytes = run.footprint.traffic_bytes if run.footprint else traffic_of(job.arguments)
    if run.device.kind == DeviceKind.GPU:
        found = await _under_profiler(run, slots, timing, attachments)
    else:
        asked = Investigate(timing.median_s, job.bytes or buffer_bytes, buffer_bytes, timing.cache, job.bytes is None)
        (investigated,) = await run.run(asked)
        found = investigated.profile
        attachments.add("profile.txt", investigated.report)
    measured.profile = dataclasses.replace(found, metrics={**found.metrics, "buffer_bytes": float(buffer_bytes)})


async def _under_profiler(run: Execution, slots: Slots, timing: Timing, attachments: Attachments) -> Profile:
    backend, tool = run.device.backend, run.device.profiler
    if not (tool and (found := installed.find_program(tool))):
        return Profile(notes=(_MISSING.get(backend, f"No counters are read through {backend}."),))
    sources = {file.path: run.read_blob(file.digest) for file in run.tasks[0].job.source_files()}
    if tool == installed.NCU:
        passes = nsight_compute.passes(found, sources, is_cold=timing.cache == CacheMode.COLD)
    else:
        passes = rocprof.passes(found)
    failures = [await _run_pass(run, slots, each, attachments) for each in passes]
    try:
        if tool == installed.NCU:
            pages = map(attachments.text_of, (nsight_compute.LOG, nsight_compute.DETAILS, nsight_compute.SOURCE))
            profile = nsight_compute.read(next(pages), next(pages), next(pages), list(sources))
        else:
            profile = rocprof.read(attachments.text_of(name) for each in passes for name in each.reports)
    except csv.Error as error:
        profile = Profile(notes=(f"The report of {tool} can't be read: {error}.",))
    if not profile.tool and (failure := next(filter(None, failures), None)):
        return dataclasses.replace(profile, notes=(*profile.notes, f"Under {tool}: {failure}"))
    return profile


async def _run_pass(run: Execution, slots: Slots, tool: Pass, attachments: Attachments) -> str:
    """Return what went wrong, if anything did."""
    try:
        async with run.under(tool.program) as runner:
            for name, content in tool.files.items():
                (path := runner.folders.home / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            try:
                await first_steps.load_again(run, slots.first)
                await run.run(LaunchFirst(slots.first), RunProfiled())
            finally:
                await run.let_tool_finish()
                for name, pattern in tool.reports.items():
                    attachments.take(name, runner, pattern)
    except TaskFailedError as failure:
        return failure.message
    return ""
