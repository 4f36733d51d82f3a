"""Empties the caches of the host's cores, for cold timings."""

import os
import re
from pathlib import Path

import numpy as np

from kernelfarm_device_server.backends.interface import Bytes

_CACHE_LINE_BYTES, _UNKNOWN_CACHE_BYTES = 64, 32 << 20


def evict(evictor: Bytes | None) -> Bytes:
    """Sweep through twice the largest cache. Return the memory that was used, to pass in next time."""
    evictor = np.zeros(2 * _largest_cache_bytes(), np.uint8) if evictor is None else evictor
    evictor[::_CACHE_LINE_BYTES] += 1  # not a fill, since a large memset goes around the cache
    return evictor


def _largest_cache_bytes() -> int:
    folder = Path(f"/sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}/cache")
    sizes = [re.fullmatch(r"(\d+)K", path.read_text().strip()) for path in folder.glob("index*/size")]
    return max((int(size[1]) << 10 for size in sizes if size), default=_UNKNOWN_CACHE_BYTES)
