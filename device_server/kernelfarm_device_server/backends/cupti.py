"""CUPTI's activity records, through ctypes: when each kernel, copy and memset ran on the device."""

import collections
import ctypes
import functools
import os
import re
import struct
from ctypes import CFUNCTYPE, POINTER, byref, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from kernelfarm_device_server.backends import nvidia_libraries

_LIBRARY, _RELEASES = "libcupti.so", (13, 12)
# Values of CUpti_ActivityKind: MEMCPY, MEMSET and CONCURRENT_KERNEL. Plain KERNEL would make streams take turns.
_KINDS = (1, 2, 10)
# The kind, start and end. They are at these offsets in all three kinds of record.
_RECORD = struct.Struct("<I12xQQ")
_MAX_LIMIT_REACHED, _FLUSH_FORCED = 12, 1
# Room for about 1,000 kernels. CUPTI clears a buffer in the launch that asks for it, so a larger one delays the call.
_BUFFER_BYTES = 256 << 10
_REQUESTED = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_COMPLETED = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


class CuptiError(Exception):
    pass


class Activity(NamedTuple):
    """What has run since the last collection."""

    records: int
    # From the first start to the last end.
    span_s: float
    # False if a record was dropped or has no times, so that the span may be too short.
    is_complete: bool


class Cupti:
    """CUPTI has one pair of callbacks in a process, and may call them until the process ends. Use load()."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self._buffers: list[object] = []
        # CUPTI's own thread may call back too. A deque's appends and pops need no lock.
        self._empty: collections.deque[int] = collections.deque()
        self._filled: collections.deque[tuple[int, int]] = collections.deque()
        self._callbacks = _REQUESTED(self._lend_buffer), _COMPLETED(self._take_buffer)

    def start(self) -> None:
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)
        for kind in _KINDS:
            self._call("cuptiActivityEnable", kind)

    def stop(self) -> None:
        """It also follows a start() that has failed halfway, so errors are ignored."""
        for kind in _KINDS:
            self._library.cuptiActivityDisable(kind)
        self._library.cuptiActivityFlushAll(_FLUSH_FORCED)

    def collect(self) -> Activity:
        """Wait for the device first, since CUPTI doesn't."""
        # An ordinary flush would silently hold back a whole buffer that has one unfinished record.
        self._call("cuptiActivityFlushAll", _FLUSH_FORCED)
        spans: list[tuple[int, int]] = []
        is_complete, dropped = True, c_size_t()
        while self._filled:
            address, size_bytes = self._filled.popleft()
            is_complete &= self._read(address, size_bytes, spans)
            self._empty.append(address)
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, byref(dropped))
        is_complete &= not dropped.value and all(0 < start <= end for start, end in spans)
        span_ns = max(end for _, end in spans) - min(start for start, _ in spans) if spans else 0
        return Activity(len(spans), span_ns * 1e-9, is_complete)

    def _read(self, address: int, size_bytes: int, spans: list[tuple[int, int]]) -> bool:
        """Add a buffer's records to `spans`. Return whether all of it could be read."""
        record, buffer, size = c_void_p(), c_void_p(address), c_size_t(size_bytes)
        while not (status := self._library.cuptiActivityGetNextRecord(buffer, size, byref(record))):
            if c_uint32.from_address(record.value or 0).value in _KINDS:  # other code may have enabled more kinds
                spans.append(_RECORD.unpack(ctypes.string_at(record, _RECORD.size))[1:])
        return bool(status == _MAX_LIMIT_REACHED)

    def _lend_buffer(self, address: Any, size_bytes: Any, most_records: Any) -> None:
        try:
            address[0] = self._empty.pop()
        except IndexError:
            self._buffers.append(buffer := (ctypes.c_uint64 * (_BUFFER_BYTES // 8))())  # records are aligned to 8
            address[0] = ctypes.addressof(buffer)
        size_bytes[0], most_records[0] = _BUFFER_BYTES, 0

    def _take_buffer(self, context: int, stream: int, address: int | None, size_bytes: int, valid_bytes: int) -> None:
        if address:
            self._filled.append((address, valid_bytes))

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuptiGetResultString(status, byref(text))
            raise CuptiError(f"CUPTI reports {os.fsdecode(text.value or f'the error {status}')} in {name}")


@functools.cache
def load() -> Cupti:
    """A copy that is loaded already comes first, such as torch's, since two can't trace one process."""
    loaded = re.findall(rb"(/.*/libcupti[^/\n]*\.so[.\d]*)$", Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    by_name = [f"{_LIBRARY}.{release}" for release in _RELEASES]
    installed = nvidia_libraries.files_in(nvidia_libraries.folders(), _LIBRARY)
    for name in (*map(os.fsdecode, loaded), *by_name, *map(str, installed)):
        try:
            return Cupti(ctypes.CDLL(name))
        except OSError:
            continue
    raise CuptiError(f"{_LIBRARY} can't be found; install nvidia-cuda-cupti, or set CUDA_HOME")
