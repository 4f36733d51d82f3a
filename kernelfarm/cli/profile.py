"""`kfarm profile`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kernelfarm.cli import options as opt
from kernelfarm.cli.following import View, conclude, open_farm, users_prints_on_stderr
from kernelfarm.model.device import Device


@opt.taking(*opt.PLANNING, *opt.TIMING)
def profile(
    bench: Annotated[str, Argument(metavar="BENCH", help="A manifest, a folder or a .py file, at any @REV; op:NAME.")],
    other: Annotated[str | None, Argument(metavar="[OTHER]", help="Profile this too, and show what differs.")] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Write each job's raw reports to DIR/JOB.")
    ] = None,
    layers: opt.Layers = False,
    detach: opt.Detach = False,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
    **options: Any,
) -> None:
    """Check and time a benchmark, and say why it takes as long as it does."""
    chosen = opt.read(**options)
    with open_farm(tracker, ca, detach) as farm:
        with users_prints_on_stderr():
            started = farm.submit_profile(bench, other, output=output, on_probe=_tell_of_probes, **chosen)
        conclude(started, View(as_json, layers), detach)


def _tell_of_probes(device: Device) -> None:
    print(f"kfarm: measuring the roofline of {device.backend} on {device.name}. This happens once.", file=sys.stderr)
