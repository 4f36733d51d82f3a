"""The object that checks every replicate of a comparison."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelfarm.model.job import Job, blame_side
from kernelfarm.model.result import TaskFailedError
from kernelfarm_device_server.checking.checker import Checker
from kernelfarm_device_server.exchange import Layout


class PairChecker:
    """Begin, and then check after each replicate. The expected values are worked out once."""

    def __init__(self, exchange: int) -> None:
        self._sides = Checker(exchange), Checker(exchange)

    def begin(self, jobs: Sequence[Job], blobs: Path) -> None:
        for at, (job, layout) in enumerate(zip(jobs, Layout.side_by_side(jobs), strict=True)):
            with _blaming(at):
                self._sides[at].begin(job, blobs, None, layout)

    def check_and_refill(self) -> None:
        for at, side in enumerate(self._sides):
            with _blaming(at):
                side.check()
                side.fill()


@contextlib.contextmanager
def _blaming(side: int) -> Iterator[None]:
    try:
        yield
    except TaskFailedError as failure:
        raise TaskFailedError(failure.status, blame_side(failure.message, is_baseline=side == 0)) from None
