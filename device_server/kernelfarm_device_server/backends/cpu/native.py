"""Python's view of harness.ll."""

import contextlib
import ctypes
import os
import signal
import threading
from collections.abc import Iterator
from ctypes import CFUNCTYPE, c_int32, c_int64, c_void_p
from importlib import resources

from kernelfarm.worker.signal_action import SignalAction
from kernelfarm_device_server.backends.cpu.linker import Linker, compile_ir

_SYMBOLS = (
    "kf_time_passes kf_time_restored kf_nothing kf_fan_out kf_help kf_on_fault kf_fault_slot kf_instruction_offset"
)
SA_SIGINFO, _SA_ONSTACK, _SA_NODEFER, _SA_RESETHAND = 0x4, 0x08000000, 0x40000000, 0x80000000
_FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT, signal.SIGTRAP)
# In a ucontext_t: uc_mcontext.gregs[REG_RIP], and uc_mcontext.pc.
INSTRUCTION_OFFSETS = {"x86_64": 168, "aarch64": 440}
_SIGNAL_STACK_BYTES = 128 << 10
# Compiled at import, so once in the fork server rather than in every runner.
_HARNESS = compile_ir((resources.files(__package__) / "harness.ll").read_text())


class Step(ctypes.Structure):
    _fields_ = (("function", c_void_p), ("frame", c_void_p))


class Copy(ctypes.Structure):
    _fields_ = (("destination", c_void_p), ("source", c_void_p), ("bytes", c_int64))


class FanOut(ctypes.Structure):
    _fields_ = (("thunk", c_void_p), ("frame", c_void_p), ("team", c_void_p), ("tasks", c_int32))


class Team(ctypes.Structure):
    _fields_ = (
        ("fan_out", c_void_p),
        *((name, c_int32) for name in ("round", "next", "finished", "ready", "helpers", "stop")),
    )


class _SignalStack(ctypes.Structure):
    _fields_ = (("base", c_void_p), ("flags", ctypes.c_int), ("size", ctypes.c_size_t))


class Harness:
    def __init__(self, linker: Linker) -> None:
        self._code = code = linker.link(_HARNESS, _SYMBOLS.split())
        series = (c_void_p, c_int64, c_int64)
        self.time_passes = CFUNCTYPE(c_int64, *series)(code["kf_time_passes"])
        self.time_restored = CFUNCTYPE(c_int64, *series, c_void_p, c_int64)(code["kf_time_restored"])
        self.nothing = Step(code["kf_nothing"], None)
        self.fault_slot = c_void_p.from_address(code["kf_fault_slot"])
        self._help = CFUNCTYPE(None, c_void_p)(code["kf_help"])
        self._team = Team()
        # A joined thread stays listed in /proc for a moment.
        self.helper_ids: set[int] = set()
        self._catch_fatal_signals()

    def _catch_fatal_signals(self) -> None:
        libc = ctypes.CDLL(None)
        c_int64.from_address(self._code["kf_instruction_offset"]).value = INSTRUCTION_OFFSETS.get(os.uname().machine, 0)
        libc.backtrace(ctypes.byref(c_void_p()), 1)  # its first call loads a library, which a handler can't
        # The handler needs a stack of its own to report that the kernel's has overflowed.
        self._stack = ctypes.create_string_buffer(_SIGNAL_STACK_BYTES)
        libc.sigaltstack(ctypes.byref(_SignalStack(ctypes.addressof(self._stack), 0, _SIGNAL_STACK_BYTES)), None)
        action = SignalAction(self._code["kf_on_fault"], flags=SA_SIGINFO | _SA_ONSTACK | _SA_NODEFER | _SA_RESETHAND)
        for number in _FATAL_SIGNALS:
            libc.sigaction(number, ctypes.byref(action), None)

    def fan_out(self, step: Step, tasks: int) -> tuple[Step, FanOut]:
        """Return a step that runs this one as many tasks, and its frame, which must be kept alive."""
        frame = FanOut(step.function, step.frame, ctypes.addressof(self._team), tasks)
        return Step(self._code["kf_fan_out"], ctypes.addressof(frame)), frame

    @contextlib.contextmanager
    def team(self, tasks: int) -> Iterator[None]:
        """Keep enough threads spinning for that many tasks, each on a core of its own."""
        allowed = os.sched_getaffinity(0)
        own, *others = sorted(allowed)[:tasks]
        self._team.ready, self._team.helpers, self._team.stop = 0, len(others), 0

        def help_on(core: int) -> None:
            self.helper_ids.add(threading.get_native_id())
            os.sched_setaffinity(0, [core])
            self._help(ctypes.addressof(self._team))

        helpers = [threading.Thread(target=help_on, args=[core], daemon=True) for core in others]
        os.sched_setaffinity(0, [own])
        try:
            for helper in helpers:
                helper.start()
            while self._team.ready < len(helpers):
                helpers[0].join(1e-4)
            yield
        finally:
            self._team.stop = 1
            for helper in helpers:
                helper.join()
            os.sched_setaffinity(0, allowed)
