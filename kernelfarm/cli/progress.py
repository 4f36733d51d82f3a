"""Shows, on standard error, how a run is going."""

import sys
import threading

from kernelfarm.client.run import Run
from kernelfarm.model.overview import Pending, Stage

# Drawing uses the cores that a private farm is timing on, so it is done seldom.
DRAWS_PER_S = 4
# Without a terminal, a run that makes no progress for this long says why.
QUIET_S = 5.0


def follow(run: Run) -> None:
    """Return when the run is over."""
    if sys.stderr.isatty():
        _follow_with_bar(run)
    else:
        _follow_quietly(run)


def follow_command(run: Run) -> None:
    """A command's own output has the terminal, so only a wait is told of."""
    _follow_quietly(run, tells_of_running=False)


def _waiting(job: Pending) -> str:
    return job.reason + (f" (number {job.place} in line)" if job.place else "")


def _follow_with_bar(run: Run) -> None:
    from rich.console import Group
    from rich.live import Live
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
    from rich.table import Table

    from kernelfarm.cli.terminal import console, text

    bar = Progress("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    task = bar.add_task(f"run {run.id}")

    def draw() -> Group:
        bar.update(task, total=run.total, completed=run.finished)
        jobs = Table.grid(padding=(0, 2))
        for job in run.pending:
            jobs.add_row(text(f"  {job.title}"), text(_waiting(job), "dim"))
        return Group(bar, jobs)

    with Live(get_renderable=draw, console=console(stderr=True), refresh_per_second=DRAWS_PER_S, transient=True):
        run.wait()


def _follow_quietly(run: Run, *, tells_of_running: bool = True) -> None:
    over = threading.Event()

    def explain_stalls() -> None:
        finished, said = run.finished, ""
        while not over.wait(QUIET_S):
            pending = [each for each in run.pending if tells_of_running or each.stage != Stage.RUNNING]
            if finished == run.finished and pending:
                line = (
                    f"kfarm: run {run.id}, {finished} of {run.total} done; {pending[0].title}: {_waiting(pending[0])}"
                )
                if line != said:
                    print(said := line, file=sys.stderr, flush=True)
            finished = run.finished

    threading.Thread(target=explain_stalls, daemon=True).start()
    try:
        run.wait()
    finally:
        over.set()
