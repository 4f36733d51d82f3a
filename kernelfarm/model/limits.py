"""The limits that a farm puts on what it is asked. Each is far above real use, and can be changed."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kernelfarm.model.errors import UsageError, suggest

KIB, MIB, GIB, TIB = (1 << 10 * power for power in range(1, 5))
_AMOUNT = re.compile(r"([0-9][0-9_]*(?:\.[0-9]+)?(?:e[0-9]{1,2})?) *(?:([kmgt])(i?)b?|b)?", re.IGNORECASE)


class LimitError(UsageError):
    """Something is over a limit, which the message names."""


def _limit(default: int, meaning: str) -> Any:
    return dataclasses.field(default=default, metadata={"meaning": meaning})


@dataclass(frozen=True)
class Limits:
    sweep_points: int = _limit(100_000, "jobs in one run")
    expression_depth: int = _limit(64, "levels of nesting in one expression")
    source_bytes: int = _limit(256 * MIB, "bytes in one source and its headers")
    blob_bytes: int = _limit(16 * GIB, "bytes in one file")
    buffer_bytes: int = _limit(1 * TIB, "bytes in one job's buffers")
    command_files: int = _limit(50_000, "files to send with a command, or to fetch")
    command_bytes: int = _limit(2 * GIB, "bytes to send with a command, or to fetch")
    timeout_s: int = _limit(86_400, "seconds for one job or build")
    queue_jobs: int = _limit(1_000_000, "unfinished jobs in the farm")
    user_jobs: int = _limit(250_000, "unfinished jobs of one user")
    user_devices: int = _limit(100_000, "devices that one user holds at once")
    requests_per_s: int = _limit(2_000, "calls a second by one user")
    store_bytes: int = _limit(64 * GIB, "bytes of blobs and builds kept")
    store_grace_s: int = _limit(60, "seconds that a blob is safe from eviction after its last use")

    @staticmethod
    def of(assignments: Iterable[str] = ()) -> "Limits":
        """Read NAME=VALUE, from $KFARM_LIMITS and then from the arguments."""
        values, known = {}, meanings()
        for assignment in (*os.environ.get("KFARM_LIMITS", "").split(","), *assignments):
            name, _, text = (part.strip() for part in assignment.partition("="))
            if name and name not in known:
                raise UsageError(
                    f"there is no limit '{name}' for KFARM_LIMITS or --limit to set. {suggest(name, known)}"
                )
            if name:
                values[name] = read_amount(f"the limit {name}", text)
        return Limits(**values)

    def require(self, name: str, amount: float, subject: str, remedy: str) -> None:
        """Raise if the amount is over the named limit. The message begins with the subject, such as "it has"."""
        if amount > (limit := getattr(self, name)):
            shown = int(amount) if amount == int(amount) else amount
            raise LimitError(f"{subject} {shown} {meanings()[name]}, and the limit {name} is {limit}. {remedy}")


def meanings() -> dict[str, str]:
    return {each.name: each.metadata["meaning"] for each in dataclasses.fields(Limits)}


@functools.cache
def own_limits() -> Limits:
    """Return this process's limits, which a client applies to the work that it does without a tracker."""
    return Limits.of()


def read_amount(what: str, text: str) -> int:
    """Read a whole number, which may be written like 1e6, 500MB or 2GiB."""
    if found := _AMOUNT.fullmatch(text.strip()):
        number, prefix, binary = found.groups()
        scale = (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1) if prefix else 1
        if (amount := float(number.replace("_", "")) * scale) < 2**63:
            return round(amount)
    raise UsageError(f"{what} must be an amount such as 1000, 1e6 or 2GiB, not '{text}'.")
