"""Users' text in Markdown. GitHub turns even escaped text into mentions and links, so it goes only inside code."""

import re

from kernelfarm.reports.text import LONGEST_NAME, abridged, one_line

_LONGEST_LOG = 2000


def code(text: object, longest: int = LONGEST_NAME) -> str:
    return f"`{line}`" if (line := one_line(text, longest).replace("`", "'")) else ""


def cell(text: str) -> str:
    """Make a table cell. Parsers disagree about a backslash before an escaped "|", so that one becomes "¦"."""
    return code(text).replace("\\|", "\\¦").replace("|", "\\|")


def block(log: str, language: str = "text") -> str:
    return "```{}\n{}\n```".format(
        language, re.sub("`{3,}", lambda run: "'" * len(run[0]), abridged(log, _LONGEST_LOG))
    )
