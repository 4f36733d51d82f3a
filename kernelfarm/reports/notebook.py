"""A compact table for a notebook's cell. It takes the notebook's own style."""

from collections.abc import Sequence

from kernelfarm.reports.pages import own_pages
from kernelfarm.reports.rows import Row, tally_of, worst_first

_MOST_ROWS = 40


def cell_html(run: str, rows: Sequence[Row], *, paired: bool, unfinished: int = 0) -> str:
    kept = set(worst_first(rows)[:_MOST_ROWS])
    tally = [f"{number:,} {word}" for word, number in (*tally_of(rows).items(), ("unfinished", unfinished)) if number]
    shown = [row for row in rows if row in kept]
    values = {"run": run, "rows": shown, "left_out": len(rows) - len(shown), "paired": paired, "tally": tally}
    return own_pages().render("notebook.html", values)
