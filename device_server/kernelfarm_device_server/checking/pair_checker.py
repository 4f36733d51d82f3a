"""The object that checks every replicate of a comparison."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kernelfarm.model.job import Job, blame_side
from kernelfarm.model.result import TaskFailedError
from kernelfarm_device_server.checking.examination import Examination
from kernelfarm_device_server.exchange import Exchange, Layout


class PairChecker:
    """Begin, and then check after each replicate. The expected values are worked out once."""

    def __init__(self, exchange: int) -> None:
        self._exchange = Exchange(exchange)
        self._sides: list[Examination] = []

    def begin(self, jobs: Sequence[Job], blobs: Path) -> None:
        layouts = Layout.side_by_side(jobs)
        memory = np.frombuffer(self._exchange.map(layouts[-1]), np.uint8)
        for at, (job, layout) in enumerate(zip(jobs, layouts, strict=True)):
            with _blaming(at):
                self._sides.append(Examination(job, memory, layout, blobs))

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
