"""The formats. Each one's module is loaded when it is used."""

import importlib
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from kernelfarm.model.errors import UsageError, suggest

if TYPE_CHECKING:
    from kernelfarm.reports.report import Report


class Format(NamedTuple):
    name: str
    title: str
    extensions: tuple[str, ...]
    media_type: str
    shows_history: bool = False
    # Whether it shows diffs, and a command's output.
    shows_files: bool = False

    def render(self, report: "Report") -> str:
        text: str = importlib.import_module(f"kernelfarm.reports.as_{self.name}").render(report)
        return text


FORMATS = {
    each.name: each
    for each in (
        Format("html", "HTML", (".html", ".htm"), "text/html", shows_history=True, shows_files=True),
        Format("markdown", "Markdown", (".md", ".markdown"), "text/markdown", shows_files=True),
        Format("junit", "JUnit XML", (".xml",), "application/xml"),
        Format("csv", "CSV", (".csv",), "text/csv"),
        Format("gbench", "Google Benchmark JSON", (".json",), "application/json"),
    )
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise UsageError(f"there is no report format '{name}'. {suggest(str(name), FORMATS)}")
    return FORMATS[name]


def format_of(path: PurePath) -> Format | None:
    return next((each for each in FORMATS.values() if path.suffix.lower() in each.extensions), None)
