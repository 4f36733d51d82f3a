"""`kfarm tune`."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from kernelfarm.cli import options as opt
from kernelfarm.cli.compare import Margin
from kernelfarm.cli.exit_status import EXIT_FAILED, EXIT_INTERRUPTED
from kernelfarm.cli.following import open_farm, print_json, users_prints_on_stderr
from kernelfarm.client.search_files import as_file_name, writing_after_search
from kernelfarm.model.errors import UsageError
from kernelfarm.model.job import describe_point

if TYPE_CHECKING:
    from kernelfarm.client.tuning.result import Tuning

_NOTHING_TO_EXPORT = "That takes the winner of an autotuner, and Triton caches no configuration that has a pre_hook."


@opt.taking(*opt.PLANNING, *opt.TIMING)
def tune(
    bench: Annotated[str, Argument(metavar="BENCH", help="A manifest, a .py benchmark, or op:NAME.")],
    strategy: Annotated[
        str | None,
        Option(metavar="exhaustive|random|optuna", help="Default: exhaustive, or random with --trials or --budget."),
    ] = None,
    trials: Annotated[int | None, Option(metavar="N", help="The most configurations in each search.")] = None,
    budget: Annotated[float | None, Option(metavar="SECONDS", help="Stop searching after this long.")] = None,
    resume: Annotated[
        bool | None,
        Option("--resume/--fresh", help="Go on from the last search, or don't. Default: only if it was interrupted."),
    ] = None,
    margin: Margin = None,
    minimize: Annotated[
        str, Option("--minimize", "--minimise", metavar="time|energy", help="Energy needs NVML, AMD SMI or RAPL.")
    ] = "time",
    t4: Annotated[
        Path | None, Option("--t4", metavar="FILE", help="Write the trials in Kernel Tuner's format.")
    ] = None,
    write: Annotated[bool, Option("--write", help="Keep the winners in NAME.tuned.toml, for run and regress.")] = False,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Write autotuners' winners here, as Triton and Helion load them.")
    ] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many configurations to list.")] = 5,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
    **options: Any,
) -> None:
    """Search a benchmark's defines for the quickest configuration on each device."""
    chosen = opt.read(**options)
    if t4 and (t4.is_dir() or not t4.parent.is_dir()):
        raise UsageError(f"--t4 must name a file in a folder that exists, unlike {t4}.")
    with open_farm(tracker, ca) as farm, users_prints_on_stderr(), _progress() as on_trial:
        try:
            tunings = farm.tune(
                bench,
                strategy=strategy,
                trials=trials,
                budget=budget,
                resume=resume,
                margin=margin,
                minimize=minimize,
                on_trial=on_trial,
                write=write,
                export=export,
                **chosen,
            )
        except KeyboardInterrupt:
            print("kfarm: interrupted. The same command goes on from here.", file=sys.stderr)
            raise typer.Exit(EXIT_INTERRUPTED) from None
    if as_json:
        print_json({"tunings": [each.to_json() for each in tunings]})
    else:
        from kernelfarm.cli.rankings import print_tunings

        print_tunings(tunings, top)
    for path in tunings[0].files:
        print(f"kfarm: wrote {path}", file=sys.stderr)
    if export and not any(path.endswith(".json") for path in tunings[0].files):
        print(f"kfarm: nothing was exported. {_NOTHING_TO_EXPORT}", file=sys.stderr)
    if t4:
        _write_t4([each for each in tunings if each.device], t4)
    raise typer.Exit(0 if all(each.has_winner for each in tunings) else EXIT_FAILED)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[["Tuning"], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.live import Live

    from kernelfarm.cli.progress import DRAWS_PER_S
    from kernelfarm.cli.rankings import progress_table
    from kernelfarm.cli.terminal import console

    seen: dict[int, Tuning] = {}
    with Live(
        get_renderable=lambda: progress_table(list(seen.values())),
        console=console(stderr=True),
        refresh_per_second=DRAWS_PER_S,
        transient=True,
    ):
        yield lambda tuning: seen.update({id(tuning): tuning})


def _write_t4(tunings: Sequence["Tuning"], path: Path) -> None:
    """A T4 file holds one search, so with several searches each file's name gets the device and sizes."""
    for tuning in tunings:
        assert tuning.device
        words = [tuning.device.backend, tuning.device.name, tuning.pool, describe_point(tuning.sizes)]
        tag = as_file_name(" ".join(words))
        own = path if len(tunings) == 1 else path.with_stem(f"{path.stem}-{tag}")
        with writing_after_search(own):
            own.write_text(json.dumps(tuning.to_t4()), encoding="utf-8")
        print(f"kfarm: wrote {own}", file=sys.stderr)
