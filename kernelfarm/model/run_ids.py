"""People name a run or a study by the first digits of its id."""

import re
from collections.abc import Iterable

from kernelfarm.model.errors import UsageError
from kernelfarm.model.overview import RunSummary

START_OF_AN_ID = re.compile(r"[0-9a-f]{4,64}")
_MOST_QUOTED = 5


def complete_id(given: str, runs: Iterable[RunSummary]) -> tuple[str, RunSummary | None]:
    """Return the one id that begins with `given`, with that run or that study's latest. The runs are newest first.

    If none does, `given` is returned as it is.
    """
    fitting: dict[str, RunSummary] = {}
    for run in runs:
        for each in (run.run, run.context.study):
            if each.startswith(given):
                fitting.setdefault(each, run)
    if given in fitting or not fitting:
        return given, fitting.get(given)
    if len(fitting) > 1:
        quoted = ", ".join(list(fitting)[:_MOST_QUOTED])
        raise UsageError(f"'{given}' could be any of the runs {quoted}. Give more of the id.")
    return fitting.popitem()
