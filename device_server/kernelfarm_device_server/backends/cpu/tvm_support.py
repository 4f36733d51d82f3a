"""Runs functions that TVM has built, with the farm's threads and guard pages.

TVM's code reaches its runtime through pointers that a loader fills in. Two services are replaced here. TVM's thread
pool ignores the cores that a process was given, and spins on after a job. Its pool of temporaries would show one
kernel the values of the last, and let an overrun damage the next.
"""

import ctypes
import os
from collections.abc import Sequence
from ctypes import c_int32, c_size_t, c_void_p
from importlib import resources
from typing import Any

from kernelfarm.model.job import Argument, Launch
from kernelfarm_device_server.backends.cpu import native, tvm_runtime
from kernelfarm_device_server.backends.cpu.linker import Linker, compile_ir

_REPLACED = {
    "TVMBackendParallelLaunch": "kf_tvm_launch",
    "TVMBackendAllocWorkspace": "kf_tvm_allocate",
    "TVMBackendFreeWorkspace": "kf_tvm_free",
}
_SYMBOLS = [f"kf_tvm_{name}" for name in ("call", "task", "failed", "error", "parallel", "workspaces", "key")]
_BARRIER_BYTES_PER_TASK = 64


class _Call(ctypes.Structure):
    _fields_ = (("function", c_void_p), ("arguments", ctypes.c_char_p), ("count", c_int32))


class _Parallel(ctypes.Structure):
    _fields_ = (("step", native.Step), ("counters", c_void_p), ("tasks", c_int32))


class _Workspace(ctypes.Structure):
    _fields_ = (("own_next", c_void_p), ("next", c_void_p), ("mapping", c_void_p), ("length", c_size_t))


class TvmSupport:
    def __init__(self, linker: Linker, harness: native.Harness) -> None:
        self._linker, self._harness, self._libc = linker, harness, ctypes.CDLL(None)
        self._runtime = tvm_runtime.Runtime()
        support = compile_ir((resources.files(__package__) / "tvm_support.ll").read_text())
        self._code = code = linker.link(support, [*_SYMBOLS, *_REPLACED.values()])
        self._services = self._runtime.services | {name: code[own] for name, own in _REPLACED.items()}
        self._failed = c_int32.from_address(code["kf_tvm_failed"])
        self._workspaces = c_void_p.from_address(code["kf_tvm_workspaces"])
        self._key = ctypes.c_uint.from_address(code["kf_tvm_key"])
        self._libc.pthread_key_create(ctypes.byref(self._key), None)
        self._kept: list[object] = []
        # How many threads the loaded code needs, if it has parallel loops.
        self.tasks = 0

    def load(self, binary: bytes, symbols: Sequence[str]) -> Any:
        module = tvm_runtime.link(self._linker, binary, symbols, self._services)
        if tvm_runtime.uses(binary, "TVMBackendParallelLaunch"):
            self._prepare_parallel_loops()
        return module

    def bind(self, function: int, launch: Launch, values: Sequence[int | Argument]) -> native.Step:
        """Each value is a buffer's address or a scalar."""
        arguments = tvm_runtime.PackedArguments(launch, values)
        call = _Call(function, arguments.content, len(values))
        self._kept += arguments, call
        return native.Step(self._code["kf_tvm_call"], ctypes.addressof(call))

    def raise_any_failure(self) -> None:
        if not self._failed.value:
            return
        error = c_void_p.from_address(self._code["kf_tvm_error"])
        handle, error.value, self._failed.value = error.value, None, 0
        raise tvm_runtime.failure(handle)

    def release(self) -> None:
        while address := self._workspaces.value:
            workspace = _Workspace.from_address(address)
            self._workspaces.value = workspace.next
            self._libc.munmap(c_void_p(workspace.mapping), c_size_t(workspace.length))
            self._libc.free(c_void_p(address))
        # A new key has no list in any thread.
        self._libc.pthread_key_delete(self._key)
        self._libc.pthread_key_create(ctypes.byref(self._key), None)
        self._kept.clear()
        self.tasks = 0

    def _prepare_parallel_loops(self) -> None:
        self.tasks = len(os.sched_getaffinity(0))
        address = self._code["kf_tvm_parallel"]
        step, fan_out = self._harness.fan_out(native.Step(self._code["kf_tvm_task"], address), self.tasks)
        counters = ctypes.create_string_buffer(self.tasks * _BARRIER_BYTES_PER_TASK)
        self._kept += fan_out, counters
        parallel = _Parallel.from_address(address)
        parallel.step, parallel.counters, parallel.tasks = step, ctypes.addressof(counters), self.tasks
