"""`kfarm doctor`."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelfarm.cli import options as opt
from kernelfarm.cli.conformance import DEFAULT_REPORT, report_conformance
from kernelfarm.cli.environments import describe_environments, print_environments
from kernelfarm.cli.exit_status import EXIT_FAILED
from kernelfarm.cli.following import open_farm, print_json
from kernelfarm.cli.noise import DEFAULT_BUDGET_S, report_noise
from kernelfarm.conformance.checks import CheckState, Group
from kernelfarm.model.errors import UsageError
from kernelfarm.model.languages import BACKENDS
from kernelfarm.model.selector import Selector

if TYPE_CHECKING:
    from kernelfarm.client.farm import Farm
    from kernelfarm.model.device import Device


@dataclass(frozen=True)
class Finding:
    backend: str
    # "working", "broken", or "absent" if there is no such device.
    state: str
    detail: str
    device: str | None = None
    # The device's time over the host's.
    timer_ratio: float | None = None


def doctor(
    context: typer.Context,
    full: Annotated[bool, typer.Option("--full", help="Run the whole conformance suite, and write a report.")] = False,
    noise: Annotated[
        bool, typer.Option("--noise", help="Say instead how small a change each device can detect.")
    ] = False,
    budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="For each device's comparison. --full's default is compare's.")
    ] = DEFAULT_BUDGET_S,
    on: Annotated[
        list[str] | None, typer.Option(metavar="SELECTOR", help="With --full or --noise: only these devices.")
    ] = None,
    only: Annotated[list[Group] | None, typer.Option(help="With --full: only these checks. Repeatable.")] = None,
    endless: Annotated[
        bool,
        typer.Option("--endless", help="With --full: give GPUs an endless kernel too. It can freeze a display."),
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help=f"With --full: the report. Default: {DEFAULT_REPORT}."),
    ] = None,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Try each back end and device, and say what is missing."""
    if full and noise:
        raise UsageError("--full and --noise are two commands. Give one of them.")
    if on and not (noise or full):
        raise UsageError("--on goes with --full or --noise.")
    if (only or endless or output) and not full:
        raise UsageError("--only, --endless and --output go with --full.")
    selectors = [Selector.parse(text) for text in on or [""]]
    with open_farm(tracker, ca) as farm:
        devices, workers = farm.devices(), farm.status().workers
        chosen = [each for each in devices if any(selector.matches(each) for selector in selectors)]
        if noise:
            raise typer.Exit(0 if report_noise(farm, chosen, budget, as_json) else EXIT_FAILED)
        if full:
            source = context.get_parameter_source("budget")
            budget_s = None if source and source.name == "DEFAULT" else budget
            passed = report_conformance(
                farm, chosen, only or list(Group), endless=endless, budget_s=budget_s, output=output, as_json=as_json
            )
            raise typer.Exit(0 if passed else EXIT_FAILED)
        findings = []
        for backend in BACKENDS:
            own = [_examine(farm, device) for device in devices if device.backend == backend]
            reasons = [f"{worker.name}: {worker.problems[backend]}" for worker in workers if backend in worker.problems]
            findings += own or [Finding(backend, "absent", "\n".join(reasons) or "no device server serves it")]
    if as_json:
        print_json(
            {"backends": list(map(dataclasses.asdict, findings)), "environments": describe_environments(workers)}
        )
    else:
        from kernelfarm.cli.terminal import console, table, text

        rows, styles = table("back end", "state", "device", "detail"), {"working": "green", "broken": "red"}
        for each in findings:
            state = text(each.state, styles.get(each.state, "dim"))
            rows.add_row(each.backend, state, text(each.device or ""), text(each.detail))
        console().print(rows)
        print_environments(describe_environments(workers))
    raise typer.Exit(EXIT_FAILED if any(each.state == "broken" for each in findings) else 0)


def _examine(farm: "Farm", device: "Device") -> Finding:
    from kernelfarm.conformance.subject import Subject
    from kernelfarm.conformance.timing import check_timer, has_chain

    def finding(works: bool, detail: str, ratio: float | None = None) -> Finding:
        return Finding(device.backend, "working" if works else "broken", f"{device.name}: {detail}", device.id, ratio)

    if device.problem or device.kind == "simulator":
        return finding(not device.problem, device.problem or "a simulator, for --sanitize")
    if not has_chain(device.backend):
        return finding(True, "it passed its canary, but the timer check has no source for it")
    with Subject(farm, device) as subject:
        (check,) = check_timer(subject)
    # A device whose kernels no builder can compile is of no use, though the suite doesn't hold that against it.
    works = check.state != CheckState.FAILED and check.jobs[-1].ok
    return finding(works, check.message, check.figures.get("ratio"))
