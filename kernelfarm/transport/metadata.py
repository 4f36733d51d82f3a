"""What a caller says of itself with every call. See proto/kernelfarm/v1/access.proto."""

import getpass
import math
import os
import re
from collections.abc import Mapping
from typing import TypeAlias

from kernelfarm.version import __version__

Metadata: TypeAlias = tuple[tuple[str, str | bytes], ...]
Received: TypeAlias = Mapping[str, str | bytes]

# The protocol only grows, and a field that one side lacks is noticed where it is used. Raise the revision for a
# change that can't be seen in a message, and the oldest only if that change makes mixing unsafe.
REVISION, OLDEST_REVISION = 1, 1
_RELEASE = re.compile(r"([\w.+-]{1,40}) ([0-9]{1,9}) ([0-9]{1,9})")
# How the UNAVAILABLE of a tracker that doesn't lead begins. It has read nothing of the request.
STANDBY = "this tracker is a standby"
# With the answer to WhoAmI: for how many seconds this tracker has led.
LEADING = "kfarm-leading-s"


def to_send(token: str | None) -> Metadata:
    release = ("kfarm-release", f"{__version__} {REVISION} {OLDEST_REVISION}")
    if token:
        return release, ("authorization", f"Bearer {token}")
    return release, ("kfarm-user-bin", _own_name().encode(errors="replace"))


def read_secret(received: Received) -> str:
    return str(received.get("authorization", "")).removeprefix("Bearer ")


def read_user(received: Received) -> str:
    name = received.get("kfarm-user-bin", b"")
    return (name.decode(errors="replace") if isinstance(name, bytes) else name)[:64] or "anonymous"


def read_release(received: Received) -> tuple[str, str | None]:
    """Return the caller's release, and what to upgrade if it and this tracker can't work together."""
    if not (found := _RELEASE.match(str(received.get("kfarm-release", "")))):
        return "", None
    release, revision, oldest = found[1], int(found[2]), int(found[3])
    if revision < OLDEST_REVISION:
        return release, f"release {release} is too old for the tracker's {__version__}. Upgrade kernelfarm here."
    return release, tracker_is_older(release) if oldest > REVISION else None


def read_leading(received: Received) -> float:
    try:
        return float(received.get(LEADING, math.inf))
    except ValueError:
        return math.inf


def tracker_is_older(release: str) -> str:
    return f"its release, {__version__}, is too old for this from {release or 'a later one'}. Upgrade the tracker."


def upgrade_hint(release: str) -> str:
    """To follow a complaint that a difference of releases may explain."""
    if release in ("", __version__):
        return ""
    return f" The tracker's release is {__version__} and the caller's is {release}: upgrade the older one."


def _own_name() -> str:
    try:
        return os.environ.get("KFARM_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
