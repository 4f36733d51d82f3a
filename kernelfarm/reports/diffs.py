"""Unified diffs, short enough for a page."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_CONTEXT, _MOST_SHOWN = 3, 200
# difflib takes quadratic time at worst. A longer stretch of change is shown as one replacement.
_MOST_MATCHED = 2500


class Line(NamedTuple):
    # "+", "-", " ", or "@" at the start of a hunk.
    mark: str
    text: str


@dataclass(frozen=True, slots=True)
class Diff:
    name: str
    lines: tuple[Line, ...] = ()
    added: int = 0
    removed: int = 0
    left_out: int = 0
    # Why there are no lines.
    problem: str = ""

    @property
    def text(self) -> str:
        return "\n".join(each.text if each.mark == "@" else each.mark + each.text for each in self.lines)


def diff_of(name: str, old: Sequence[str], new: Sequence[str]) -> Diff | None:
    """Return None if the lines are the same."""
    if old == new:
        return None
    start = max(_shared_start(old, new) - _CONTEXT, 0)
    end = max(_shared_start(old[start:][::-1], new[start:][::-1]) - _CONTEXT, 0)
    a, b = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(a), len(b)) > _MOST_MATCHED:
        hunks: list[list[tuple[str, int, int, int, int]]] = [[("replace", 0, len(a), 0, len(b))]]
    else:
        hunks = list(map(list, difflib.SequenceMatcher(None, a, b).get_grouped_opcodes(_CONTEXT)))
    lines = []
    for hunk in hunks:
        (_, a_from, _, b_from, _), (_, _, a_to, _, b_to) = hunk[0], hunk[-1]
        spans = f"-{start + a_from + 1},{a_to - a_from} +{start + b_from + 1},{b_to - b_from}"
        lines.append(Line("@", f"@@ {spans} @@"))
        for tag, a_from, a_to, b_from, b_to in hunk:
            lines += (Line(" " if tag == "equal" else "-", each) for each in a[a_from:a_to])
            lines += (Line("+", each) for each in b[b_from:b_to] if tag != "equal")
    added, removed = (sum(each.mark == mark for each in lines) for mark in "+-")
    return Diff(name, tuple(lines[:_MOST_SHOWN]), added, removed, max(len(lines) - _MOST_SHOWN, 0))


def _shared_start(old: Sequence[str], new: Sequence[str]) -> int:
    return len(os.path.commonprefix([list(old), list(new)]))  # noqa: RUF071 (lists of lines, and no paths)
