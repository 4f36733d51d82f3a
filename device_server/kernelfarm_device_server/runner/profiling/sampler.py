"""Notes where this process's threads are, at each tick of the processor time that they use. It needs no privilege."""

import contextlib
import ctypes
import os
import signal
from collections import Counter
from collections.abc import Iterator, Mapping

from kernelfarm.worker.signal_action import SignalAction
from kernelfarm_device_server.backends.cpu.linker import Linker, compile_ir
from kernelfarm_device_server.backends.cpu.native import INSTRUCTION_OFFSETS, SA_SIGINFO
from kernelfarm_device_server.runner.profiling.hot_code import HotCode

_SA_RESTART = 0x10000000
# Linux rounds this up to its own tick, of 1 to 10 ms.
_EVERY_S = 0.001
_MOST_SAMPLES = 1 << 16
# A handler in Python would run only once the kernel had returned.
_HANDLER = """
@kf_taken = global i64 0
@kf_samples = global [{most} x i64] zeroinitializer
define void @kf_on_tick(i32 %signal, ptr %info, ptr %context) {{
  %taken = atomicrmw add ptr @kf_taken, i64 1 monotonic
  %index = urem i64 %taken, {most}
  %instruction.at = getelementptr i8, ptr %context, i64 {offset}
  %instruction = load i64, ptr %instruction.at
  %sample = getelementptr i64, ptr @kf_samples, i64 %index
  store i64 %instruction, ptr %sample
  ret void
}}
"""


class Sampler:
    def __init__(self, binaries: Mapping[int, bytes]) -> None:
        """`binaries` are the job's, by where their code begins."""
        self._binaries = binaries
        handler = _HANDLER.format(most=_MOST_SAMPLES, offset=INSTRUCTION_OFFSETS.get(os.uname().machine, 0))
        self._linker = Linker()
        self._code = self._linker.link(compile_ir(handler), ["kf_taken", "kf_samples", "kf_on_tick"])

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        action = SignalAction(self._code["kf_on_tick"], flags=SA_SIGINFO | _SA_RESTART)
        ctypes.CDLL(None).sigaction(signal.SIGPROF, ctypes.byref(action), None)
        signal.setitimer(signal.ITIMER_PROF, _EVERY_S, _EVERY_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, signal.SIG_IGN)

    def hot_code(self, buffer_bytes: int, *, restores: bool) -> HotCode:
        taken = min(ctypes.c_int64.from_address(self._code["kf_taken"]).value, _MOST_SAMPLES)
        addresses = Counter((ctypes.c_uint64 * taken).from_address(self._code["kf_samples"]))
        return HotCode(addresses, self._binaries, buffer_bytes, restores=restores)
