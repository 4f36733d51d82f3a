"""The commands that start, follow and end runs."""

from pathlib import Path
from typing import Annotated

import typer

from kernelfarm.cli import options as opt
from kernelfarm.cli.following import View, conclude, open_farm, print_json, report, users_prints_on_stderr


def run(
    benches: opt.Benches,
    on: opt.On = None,
    sizes: opt.Sizes = None,
    defines: opt.Defines = None,
    samples: opt.Samples = None,
    warmup: opt.Warmup = None,
    cache: opt.Cache = None,
    timeout: opt.Timeout = None,
    build_timeout: opt.BuildTimeout = None,
    wait_for_device: opt.WaitForDevice = None,
    seed: opt.Seed = None,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="Run OpenCL kernels under Oclgrind, to find bad accesses and races.")
    ] = False,
    priority: opt.Priority = 0,
    labels: opt.Labels = None,
    save: opt.Save = None,
    layers: opt.Layers = False,
    detach: opt.Detach = False,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Build, check and time benchmarks."""
    overrides = opt.read_choices(sizes, defines, labels)
    with open_farm(tracker, ca, detach) as farm:
        with users_prints_on_stderr():
            started = farm.submit(
                benches,
                on=on,
                samples=samples,
                warmup=warmup,
                cache=cache,
                timeout=timeout,
                build_timeout=build_timeout,
                wait_for_device=wait_for_device,
                seed=seed,
                sanitize=sanitize,
                priority=priority,
                save=save,
                **overrides,
            )
        conclude(started, View(as_json, layers), detach)


def build(
    benches: opt.Benches,
    target: Annotated[
        str | None, typer.Option(metavar="T", help="Such as 'llvm -mcpu=znver3'. Default: that of the --on device.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Write binaries and assembly here.")
    ] = None,
    on: opt.On = None,
    sizes: opt.Sizes = None,
    defines: opt.Defines = None,
    build_timeout: opt.BuildTimeout = None,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Compile and verify benchmarks, and run nothing."""
    overrides = opt.read_sweep(sizes, defines)
    with open_farm(tracker, ca) as farm:
        with users_prints_on_stderr():
            started = farm.submit_build(benches, target, on=on, build_timeout=build_timeout, output=output, **overrides)
        conclude(started, View(as_json, built_only=True))


def show(
    run_id: opt.RunId,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the run to its end. Ctrl-C leaves it running.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Fetch the arrays of a run made with --save.")
    ] = None,
    layers: opt.Layers = False,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Show the results of an earlier run."""
    from kernelfarm.cli.progress import follow

    with open_farm(tracker, ca) as farm:
        found = farm.get(run_id, save=save)
        if wait:
            follow(found)
        report(found, View(as_json, layers))


def rerun(
    run_id: opt.RunId,
    on: opt.On = None,
    samples: opt.Samples = None,
    warmup: opt.Warmup = None,
    cache: opt.Cache = None,
    timeout: opt.Timeout = None,
    build_timeout: opt.BuildTimeout = None,
    wait_for_device: opt.WaitForDevice = None,
    priority: opt.Priority = 0,
    labels: opt.Labels = None,
    save: opt.Save = None,
    layers: opt.Layers = False,
    detach: opt.Detach = False,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Measure an earlier run's jobs again, with their sources as they were then."""
    with open_farm(tracker, ca, detach) as farm:
        started = farm.rerun(
            run_id,
            on=on,
            samples=samples,
            warmup=warmup,
            cache=cache,
            timeout=timeout,
            build_timeout=build_timeout,
            wait_for_device=wait_for_device,
            priority=priority,
            labels=opt.read_labels(labels),
            save=save,
        )
        conclude(started, View(as_json, layers), detach)


def cancel(run_id: opt.RunId, tracker: opt.Tracker = None, ca: opt.Ca = None, as_json: opt.Json = False) -> None:
    """Cancel a run's unfinished jobs."""
    with open_farm(tracker, ca) as farm:
        found = farm.get(run_id)
        count = found.cancel()
    if as_json:
        print_json({"run": found.id, "cancelled": count})
    else:
        print(
            f"Cancelled {count} of the {found.total} jobs of run {found.id}." if count else f"Run {found.id} had ended."
        )
