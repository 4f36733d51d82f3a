"""The commands that look at the farm."""

import dataclasses
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from kernelfarm.cli import options as opt
from kernelfarm.cli.environments import describe_environments, print_environments
from kernelfarm.cli.following import open_farm, print_json
from kernelfarm.cli.streams import without_controls

if TYPE_CHECKING:
    from rich.table import Table

    from kernelfarm.model.overview import RunSummary

_LONGEST_TITLE = 40


def devices(tracker: opt.Tracker = None, ca: opt.Ca = None, as_json: opt.Json = False) -> None:
    """List the farm's devices, and the Python environments of their servers."""
    from kernelfarm.model.tasks import DEVICE_SERVER

    with open_farm(tracker, ca) as farm:
        found, workers = farm.devices(), farm.status(jobs=1).workers
    environments = describe_environments(each for each in workers if each.role == DEVICE_SERVER)
    if as_json:
        print_json({"devices": [dataclasses.asdict(device) for device in found], "environments": environments})
        return
    if not found:
        print("The farm has no devices. Start `kfarm device-server` on a machine that has one.")
        return
    from kernelfarm.cli.terminal import console, table, text
    from kernelfarm.model.wording import three_digits

    has_peaks = any(device.peak_gflop_per_s or device.peak_gb_per_s for device in found)
    figures = ["memory", *(["peak GFLOP/s", "peak GB/s"] if has_peaks else [])]
    rows = table("id", "name", "state", *figures, "sandbox", "physical device", "labels", numeric=figures)
    rows.columns[0].no_wrap = True
    for device in found:
        labels = ",".join(f"{name}={value}" for name, value in device.labels.items())
        memory = f"{device.memory_bytes / 2**30:.1f} GiB"
        rates = (device.peak_gflop_per_s, device.peak_gb_per_s) if has_peaks else ()
        peaks = [three_digits(peak) if peak else "-" for peak in rates]
        rows.add_row(
            *map(text, (device.id, device.name, device.state, memory, *peaks, device.sandbox, device.physical, labels))
        )
    console().print(rows, *(text(f"{each.id}: {each.problem}") for each in found if each.problem), sep="\n")
    print_environments(environments)


def status(
    jobs: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many unfinished jobs to show.")] = 50,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Show the workers, what each job is waiting for and its place in line, and the latest runs."""
    with open_farm(tracker, ca) as farm:
        now = farm.status(jobs=jobs)
    if as_json:
        print_json(dataclasses.asdict(now))
        return
    from kernelfarm.cli.terminal import console, pending_table, table, text
    from kernelfarm.model.wording import count

    workers = table("worker", "role", "state", "release", "sandbox", "compilers")
    for worker in now.workers:
        state = "reconnecting" if not worker.connected else count(worker.tasks, "task") if worker.tasks else "idle"
        state += ", drained" if worker.name in now.drained else ", draining" if worker.draining else ""
        state += ", withdrawn" if worker.withdrawn else ""
        workers.add_row(
            *map(text, (worker.name, worker.role, state, worker.version, worker.sandbox, "\n".join(worker.compilers)))
        )
    out = console()
    totals = count(len(now.workers), "worker"), count(now.unfinished, "unfinished job")
    out.print(text(f"{farm.address}, release {now.version}: {', '.join(totals)}"))
    pending = pending_table(now.pending)
    if (more := now.unfinished - len(now.pending)) > 0:
        pending.add_row(f"and {more} more", style="dim")
    if away := sorted(set(now.drained) - {worker.name for worker in now.workers}):
        out.print(text(f"Drained, and not connected: {', '.join(away)}"))
    for worker in (each for each in now.workers if each.withdrawn):
        out.print(text(f"The {worker.role} {worker.name} is withdrawn, as {worker.withdrawn}", "red"))
    for section in (workers, pending, _runs_table(now.runs)):
        if section.row_count:
            out.print("", section)


def runs(
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")] = 30,
    own: Annotated[bool, typer.Option("--own", help="Only yours.")] = False,
    kind: Annotated[
        str | None,
        typer.Option(metavar="K", help="Only this kind, such as run, compare, regress, tune, eval, profile or exec."),
    ] = None,
    labels: Annotated[list[str] | None, typer.Option("--label", metavar="K=V", help="Only with this label.")] = None,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """List the latest runs."""
    with open_farm(tracker, ca) as farm:
        found = farm.runs(limit, own=own, kind=kind, **opt.read(labels=labels))
    if as_json:
        print_json({"runs": list(map(dataclasses.asdict, found))})
        return
    from kernelfarm.cli.terminal import console

    console().print(_runs_table(found) if found else "There are no such runs.")


def _runs_table(summaries: "Iterable[RunSummary]") -> "Table":
    from kernelfarm.cli.terminal import table, text
    from kernelfarm.model.wording import moment, revision
    from kernelfarm.reports.text import one_line

    figures = ("priority", "finished", "failed", "cancelled")
    rows = table("run", "user", "submitted", "kind", "commit", "benchmarks", *figures, numeric=figures)
    rows.columns[0].no_wrap = True
    for run in summaries:
        context, title = run.context, one_line(without_controls(run.title), _LONGEST_TITLE)
        origin = f"{context.kind} {context.study}".strip(), revision(context.commit, dirty=context.dirty)
        counts = run.priority, f"{run.finished}/{run.total}", run.failed, run.cancelled
        rows.add_row(*map(text, (run.run, run.user, moment(run.submitted), *origin, title, *counts)))
    return rows


def target(
    text: Annotated[str, typer.Argument(metavar="T", help="Flags such as 'rocm -mcpu=gfx906', JSON, or a tag.")],
    as_json: opt.Json = False,
) -> None:
    """Show a target with all its attributes."""
    from kernelfarm.model.target import Target

    parsed = Target.parse(text)
    if as_json:
        print(json.dumps(parsed.to_json()))
        return
    width = max(map(len, parsed.attributes))
    print(parsed, *(f"  {name:{width}}  {parsed.text(name)}" for name in parsed.attributes), sep="\n")
