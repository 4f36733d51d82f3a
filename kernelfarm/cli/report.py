"""`kfarm report`."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kernelfarm.atomic_file import AtomicFile
from kernelfarm.cli import options as opt
from kernelfarm.cli.following import open_farm
from kernelfarm.model.errors import UsageError
from kernelfarm.reports.formats import FORMATS, format_named, format_of

if TYPE_CHECKING:
    from kernelfarm.client.farm import Farm
    from kernelfarm.client.run import Run

_EXTENSIONS = ", ".join(each.extensions[0] for each in FORMATS.values())


def report(
    run_id: Annotated[
        str, Argument(metavar="RUN", help="A run, search or bisection, by its id or 'last'; or a --json file.")
    ],
    outputs: Annotated[
        list[Path] | None,
        Option("-o", "--output", metavar="FILE", help=f"Its extension gives the format: {_EXTENSIONS}. Repeatable."),
    ] = None,
    format_name: Annotated[
        str | None,
        Option(
            "--format",
            metavar="|".join(FORMATS),
            help="Default: by the extension, or markdown with no -o.",
            autocompletion=lambda: list(FORMATS),
        ),
    ] = None,
    fail_on: Annotated[
        str, Option(metavar="slower|inconclusive", help="Which verdicts are failures in JUnit XML.")
    ] = "slower",
    wait: Annotated[bool, Option("--wait", help="Wait for the run's end. Ctrl-C leaves it running.")] = False,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
) -> None:
    """Write a run as HTML, Markdown, JUnit XML, CSV or Google Benchmark JSON. Exits 0 whatever its verdicts."""
    from kernelfarm.client.result_lists import failing_verdicts

    failing_verdicts(fail_on)
    named = format_named(format_name).name if format_name is not None else None
    formats = {path: _format_for(path, named, len(outputs or ()) > 1) for path in outputs or ()}
    wanted = list(formats.values()) or [named or "markdown"]
    run = None
    if (os.path.lexists(run_id) and not Path(run_id).is_dir()) or run_id.lower().endswith(".json"):
        from kernelfarm.client.reporting import render_saved_run

        texts = render_saved_run(Path(run_id), wanted, fail_on)
    else:
        with open_farm(tracker, ca) as farm:
            run, texts = _from_tracker(farm, run_id, wanted, fail_on, wait)
    if formats:
        _write_whole({path: texts[name].encode() for path, name in formats.items()})
    else:
        sys.stdout.buffer.write(texts[wanted[0]].encode())
        sys.stdout.buffer.flush()
    if run and not run.done:
        ended = f"{run.finished} of the {run.total} jobs of run {run.id} have ended"
        print(f"kfarm: only {ended}. --wait waits for the rest.", file=sys.stderr)


def _from_tracker(
    farm: "Farm", given: str, wanted: Sequence[str], fail_on: str, wait: bool
) -> tuple["Run | None", dict[str, str]]:
    """Return the run, unless a whole study was named, and its report in each format."""
    from kernelfarm.client.reporting import render_study

    found, is_study = farm._records.resolve_for_report(given)
    if is_study:
        return None, render_study(farm._connection, found, wanted)
    run = farm.get(found)
    if wait:
        run.wait()
    return run, run.reports(*wanted, fail_on=fail_on)


def _format_for(path: Path, named: str | None, one_of_several: bool) -> str:
    """With several output files, --format applies only to those whose extension gives no format."""
    if (implied := format_of(path)) and (one_of_several or not named):
        return implied.name
    if not named:
        raise UsageError(f"the name '{path}' gives no format. End it in one of {_EXTENSIONS}, or pass --format.")
    return named


def _write_whole(contents: Mapping[Path, bytes]) -> None:
    """Write every file under a temporary name before replacing any, so that a failure changes none of them."""
    with contextlib.ExitStack() as cleaning:
        files = []
        for path, content in contents.items():
            with _blaming(path):
                if path.exists() and not path.is_file():  # a pipe or a device, which mustn't be replaced
                    path.write_bytes(content)
                    continue
                place = Path(os.path.realpath(path))
                place.parent.mkdir(parents=True, exist_ok=True)
                files.append(file := cleaning.enter_context(AtomicFile(place)))
                file.write(content)
                if place.exists():
                    shutil.copymode(place, file.partial)
        for file in files:
            with _blaming(file.path):
                file.commit()


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.filename} is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"{path} can't be written: {cause}.") from None
