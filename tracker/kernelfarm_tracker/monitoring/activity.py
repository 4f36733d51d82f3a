"""Tells the log, and the metrics, of each job's leases, retries and end."""

import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kernelfarm_tracker.scheduler.records import JobRecord

if TYPE_CHECKING:
    from kernelfarm_tracker.monitoring.metrics import Metrics

log = logging.getLogger(__name__)


class Activity:
    """It sees what has been committed, so that no job is counted by two leaders."""

    def __init__(self, metrics: "Metrics | None") -> None:
        self._metrics = metrics
        # The fence and the server of each job that has a lease.
        self._leases: dict[str, tuple[int, str]] = {}

    def restore(self, records: Iterable[JobRecord]) -> None:
        self._leases = {record.id: _holder(record) for record in records if record.lease}

    def saw(self, record: JobRecord, submitted: float) -> None:
        held = self._leases.pop(record.id, None)
        if record.lease:
            self._leases[record.id] = fence, server = _holder(record)
            if held != (fence, server):
                _log(logging.INFO, "job leased", record, server, fence=fence)
                if self._metrics and record.attempts == 1:
                    self._metrics.count_wait(record, max(0.0, time.time() - submitted))
        elif result := record.result:
            _log(logging.INFO, "job ended", record, held and held[1], status=result.status.value)
            if self._metrics:
                self._metrics.count_result(result)
        elif held:
            _log(logging.WARNING, "job will be tried again", record, held[1], status="lost")
            if self._metrics:
                self._metrics.retries.inc()


def _holder(record: JobRecord) -> tuple[int, str]:
    assert record.lease
    assert record.lease.draft.device
    return record.lease.fence, record.lease.draft.device.server


def _log(level: int, message: str, record: JobRecord, worker: str | None, **more: object) -> None:
    if log.isEnabledFor(level):
        about = {"job": record.id, "run": record.run, "user": record.owner.user}
        log.log(level, message, extra=about | ({"worker": worker, "attempt": record.attempts} if worker else {}) | more)
