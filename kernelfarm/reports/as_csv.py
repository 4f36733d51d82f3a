"""CSV, with a row for each finished job."""

import csv
import io
import re

from kernelfarm.model.result import run_of_job
from kernelfarm.reports.report import Report
from kernelfarm.reports.table import columns_of
from kernelfarm.reports.text import abridged

# A cell of Excel's holds 32,767 characters.
_LONGEST_CELL = 32_000
# Finds formula characters wherever a spreadsheet may start a cell. One that splits at semicolons ignores our quotes.
_FORMULA = re.compile(r'(^|[;\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def render(report: Report) -> str:
    context, columns = report.context, columns_of(report.rows, paired=report.paired)
    # A study's other labels are those of its last run alone.
    labels = context.users_labels if report.study else context.labels
    origin = {"commit": context.commit, "branch": context.branch} | {f"label_{name}": labels[name] for name in labels}
    origin |= {"a_commit": context.a_commit} if report.paired else {}
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(map(_cell, [*columns, "run", *origin]))
    for row, *values in zip(report.rows, *(column.values for column in columns.values()), strict=True):
        run = run_of_job(row.result.job) if report.study else report.summary.run
        writer.writerow(map(_cell, [*values, run, *origin.values()]))
    return out.getvalue()


def _cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Negative numbers are safe."""
    return _FORMULA.sub(r"\1'", abridged(value, _LONGEST_CELL)) if isinstance(value, str) else value
