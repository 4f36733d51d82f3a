"""The commands that start, follow and end runs."""

import contextlib
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NoReturn

import typer

from kernelfarm.cli import options as opt
from kernelfarm.model.errors import FarmError, UsageError

if TYPE_CHECKING:
    from kernelfarm.client.farm import Farm
    from kernelfarm.client.run import Run

SCHEMA = 1
EXIT_FAILED, EXIT_INTERRUPTED = 1, 130


class _View(NamedTuple):
    as_json: bool
    layers: bool = False
    built_only: bool = False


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
    seed: Annotated[int | None, typer.Option(metavar="N", help="For random inputs. Default: 0.")] = None,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="Run OpenCL kernels under Oclgrind, to find bad accesses and races.")
    ] = False,
    priority: opt.Priority = 0,
    save: opt.Save = None,
    layers: opt.Layers = False,
    detach: opt.Detach = False,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Build, check and time benchmarks."""
    overrides = _read_overrides(sizes, defines)
    with open_farm(tracker, ca, detach) as farm:
        with _users_prints_on_stderr():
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
        _conclude(started, _View(as_json, layers), detach)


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
    overrides = _read_overrides(sizes, defines)
    with open_farm(tracker, ca) as farm:
        with _users_prints_on_stderr():
            started = farm.submit_build(benches, target, on=on, build_timeout=build_timeout, output=output, **overrides)
        _conclude(started, _View(as_json, built_only=True))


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
        _report(found, _View(as_json, layers))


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
            save=save,
        )
        _conclude(started, _View(as_json, layers), detach)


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


def open_farm(tracker: str | None, ca: str | None, detach: bool = False) -> "Farm":
    from kernelfarm.client.farm import Farm
    from kernelfarm.transport.logins import CLIENTS, find_tracker

    address = find_tracker(tracker, CLIENTS, ca=ca)
    if detach and not address:
        raise UsageError("--detach needs a tracker that outlives this command. Log in to one, or pass --tracker.")
    return Farm(address)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps({"schema": SCHEMA, **document}))


@contextlib.contextmanager
def _users_prints_on_stderr() -> Iterator[None]:
    """References that run on the client may print or warn, and standard output is for the results."""
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"kfarm: warning: {message}")
        yield


def _read_overrides(sizes: list[str] | None, defines: list[str] | None) -> dict[str, Any]:
    return {"sizes": opt.read_lists("-s", sizes, "n=1,2"), "defines": opt.read_lists("-D", defines, "BLOCK=32,64")}


def _conclude(started: "Run", view: _View, detach: bool = False) -> None:
    if detach:
        if view.as_json:
            print_json({"run": started.id, "results": [], "unfinished": started.total})
        else:
            print(f"Run {started.id} is stored. Follow it with: kfarm show {started.id} --wait [--save DIR]")
        return
    try:
        from kernelfarm.cli.progress import follow

        follow(started)
    except KeyboardInterrupt:
        try:
            started.cancel()
        except FarmError as error:
            print(f"kfarm: {error} The run is not cancelled: `kfarm cancel {started.id}` does that.", file=sys.stderr)
            raise typer.Exit(EXIT_INTERRUPTED) from None
        started.wait()
        _report(started, view, EXIT_INTERRUPTED)
    _report(started, view)


def _report(shown: "Run", view: _View, exit_status: int | None = None) -> NoReturn:
    results = shown.results
    if view.as_json:
        unfinished = shown.total - len(results)
        print_json({"run": shown.id, "results": [result.to_json() for result in results], "unfinished": unfinished})
    else:
        from kernelfarm.cli.results import print_run

        print_run(shown, view.built_only, view.layers)
    raise typer.Exit(exit_status or (0 if all(result.ok for result in results) else EXIT_FAILED))
