"""The commands' standard streams. Whatever is printed passes through here, so no text can drive the terminal."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

# Controls other than a tab or a line's end, and the marks that reverse the direction of text.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class OutputError(Exception):
    """Standard output can't be written. It is no OSError, which Typer and Rich would turn into an exit status of 1."""


def without_controls(text: str) -> str:
    return _CONTROLS.sub("?", text.replace("\r\n", "\n"))


class _Stream:
    """Standard error has no `failures`: what can't reach it is dropped, since there is nowhere left to say so."""

    def __init__(self, inner: Any, *, failures: list[OutputError] | None, cleans: bool) -> None:
        self._inner, self._failures, self._cleans = inner, failures, cleans

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    @property
    def buffer(self) -> "_Stream":
        return _Stream(self._inner.buffer, failures=self._failures, cleans=False)

    def styled(self) -> "_Stream":
        return _Stream(self._inner, failures=self._failures, cleans=False)

    def write(self, text: Any) -> int:
        with self._guarding():
            self._inner.write(without_controls(text) if self._cleans and isinstance(text, str) else text)
        return len(text)

    def flush(self) -> None:
        # A failure is raised below, and only once, since Python flushes again as it exits.
        with contextlib.suppress(OutputError), self._guarding():
            self._inner.flush()
        if self._failures:  # Click swallows what is raised while it probes a stream
            raise self._failures.pop()

    @contextlib.contextmanager
    def _guarding(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Or Python would try the rest again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._inner.fileno())
            if self._failures is not None:
                self._failures.append(OutputError(f"standard output can't be written: {error.strerror}."))
                raise self._failures[0] from None


def guard_streams() -> None:
    for name in ("stderr", "stdout"):
        if (stream := getattr(sys, name)) is None:
            if name == "stdout":
                raise OutputError("standard output is closed.")
            stream = open(os.devnull, "w")  # noqa: PTH123, SIM115
        stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, _Stream(stream, failures=[] if name == "stdout" else None, cleans=True))


def styled(stream: TextIO) -> Any:
    """Return the stream for Rich's own colours. Give Rich only text that has been through without_controls()."""
    return stream.styled() if isinstance(stream, _Stream) else stream
