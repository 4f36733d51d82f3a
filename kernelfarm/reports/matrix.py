"""The table of benchmarks against devices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernelfarm.reports.notes import grouped
from kernelfarm.reports.report import Report
from kernelfarm.reports.rows import Row

_MOST_PLACES, _MOST_TITLES, _MOST_CELLS = 16, 300, 1500
# A cell has several rows if the same job was sent to one device many times.
_MOST_IN_A_CELL = 2


@dataclass(frozen=True, slots=True)
class Matrix:
    places: list[str]
    # By title, a cell for each place.
    lines: dict[str, list[Sequence[Row]]]
    left_out: int
    # For each job that was timed on several devices: its time over that on the fastest.
    over_fastest: dict[Row, float]


def matrix_of(report: Report) -> Matrix:
    """If the table would be too large, keep the worst outcomes. Rows stay in the order of their jobs."""
    worst = report.worst_first
    places = set(list(dict.fromkeys(row.place for row in worst))[:_MOST_PLACES])
    room = min(_MOST_TITLES, _MOST_CELLS // max(len(places), 1))
    titles = set(list(dict.fromkeys(row.title for row in worst if row.place in places))[:room])
    cells = grouped(worst, lambda row: [(row.title, row.place)])
    columns = sorted(places)
    lines: dict[str, list[Sequence[Row]]] = {
        title: [cells.get((title, place), [])[:_MOST_IN_A_CELL] for place in columns]
        for title in dict.fromkeys(row.title for row in report.rows if row.title in titles)
    }
    left_out = len(worst) - sum(len(cell) for line in lines.values() for cell in line)
    return Matrix(columns, lines, left_out, over_fastest(row for row in worst if row.title in titles))


def over_fastest(rows: Iterable[Row]) -> dict[Row, float]:
    """Give each row its median over the least of its title's, where several devices have timed that title."""
    medians = {row: row.result.timing.median_s for row in rows if row.result.timing}
    return {
        row: medians[row] / least
        for own in grouped(medians, lambda row: [row.title]).values()
        if len({row.place for row in own}) > 1 and (least := min(map(medians.__getitem__, own)))
        for row in own
    }
