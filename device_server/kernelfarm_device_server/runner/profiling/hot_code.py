"""From samples of where a process was, to the user's lines and the loops that the time went on."""

import bisect
import contextlib
import functools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from elftools.common.exceptions import DWARFError, ELFError

from kernelfarm.model.profile import Advice, Bound
from kernelfarm.model.text import from_bytes
from kernelfarm_device_server.checker.lines import lines_at
from kernelfarm_device_server.runner.profiling.loops import Limit, Loop, loop_around

# The runner's own share: its loop over the passes, a driver's queueing, and OpenMP's threads as they wait for work.
_RUNNERS = re.compile(r"python|libffi|_ctypes|\[vdso\]|ld-linux|libpocl\b|_cl\.|_cffi|numpy|lib[gi]?omp")
_LIBC, _SYSTEM_CALL = re.compile(r"libc[.-]"), b"\x0f\x05"
_MOST_ADDRESSES = 500
# A loop or a library with less of the time than this gets no advice.
_NOTABLE_SHARE = 0.15
_WAITING_SHARE = 0.7
# Beyond most caches that a core has to itself.
_CACHED_BYTES = 2 << 20
_FINDINGS = {
    Limit.POINTER_CHASE: (Bound.LATENCY, "each load's address comes from the load before it"),
    Limit.DEPENDENCY: (Bound.LATENCY, "each iteration waits for the result of the one before it"),
    Limit.GATHER: (Bound.LATENCY, "the addresses depend on the data, so nothing can be fetched ahead"),
    Limit.ACCESSES: (Bound.BANDWIDTH, "the loads and stores take longer than the arithmetic"),
    Limit.ARITHMETIC: (Bound.ARITHMETIC, "the arithmetic outnumbers the loads and stores, and waits for nothing"),
    Limit.BRANCHES: (Bound.UNKNOWN, "the data decide the branches, which may be mispredicted"),
}


@dataclass
class _HotLoop:
    loop: Loop
    samples: Counter[int] = field(default_factory=Counter)

    @property
    def waits_for_memory(self) -> bool:
        """A tick lands just after a slow instruction. Here those are its few accesses, whatever else it has to do."""
        after = self.loop.after_accesses()
        is_few = 3 * len(after) <= len(self.loop.listing())
        return is_few and sum(self.samples[at] for at in after) >= _WAITING_SHARE * self.samples.total()


class HotCode:
    def __init__(
        self, addresses: Counter[int], code: Mapping[int, bytes], buffer_bytes: int, *, restores: bool
    ) -> None:
        """`code` has each of the job's binaries by its address. With `restores`, libc's copying is the runner's."""
        self._is_cached, self._files = buffer_bytes < _CACHED_BYTES, _MappedFiles()

        def is_runners(address: int) -> bool:
            name = self._files.name_at(address)
            is_waiting = _read_code(address - 2, 4).find(_SYSTEM_CALL) in (0, 2)
            return bool(_RUNNERS.search(name) or (_LIBC.match(name) and (restores or is_waiting)))

        self.samples = Counter({at: own for at, own in addresses.items() if not is_runners(at)})
        self._lines: dict[int, str] = {}
        for start, binary in code.items():
            with contextlib.suppress(ELFError, DWARFError, LookupError, TypeError, AttributeError):
                found = lines_at(binary, [address - start for address in self.samples], only_users=True)
                self._lines |= {start + offset: line for offset, line in found.items()}
        self._loops = self._find_loops() if os.uname().machine == "x86_64" else []

    def lines(self) -> Counter[str]:
        """Code with no lines goes by its library."""
        places = Counter[str]()
        for address, own in self.samples.items():
            if place := self._lines.get(address) or self._library_at(address):
                places[place] += own
        return places

    def limit(self) -> Limit | None:
        """Return what limits the loops that have half of the samples or more, if one thing does."""
        limits = self._by_limit()
        bounds = Counter[Bound]()
        for limit, own in limits.items():
            bounds[_FINDINGS[limit][0]] += own
        leading = (
            limit for limit, _ in limits.most_common() if 2 * bounds[_FINDINGS[limit][0]] >= self.samples.total()
        )
        return next(leading, None)

    @property
    def rules_out_bandwidth(self) -> bool:
        """From a core's own caches, bytes come about as fast as it can ask for them. So the loop is then the limit."""
        limit = self.limit()
        return limit == Limit.POINTER_CHASE or (self._is_cached and limit in (Limit.ARITHMETIC, Limit.DEPENDENCY))

    @property
    def spills(self) -> int | None:
        """The vector registers that the hottest loop spills each time round."""
        return next((each.loop.spills for each in self._loops if each.loop.repeats), None)

    def describe(self, limit: Limit) -> tuple[Bound, str]:
        bound, what = _FINDINGS[limit]
        return bound, f"in the code that takes {self._by_limit()[limit] / self.samples.total():.0%} of its time, {what}"

    def advise(self, bound: Bound) -> Iterator[Advice]:
        """At the limit of bandwidth, quicker instructions gain little."""
        room = 0.2 if bound == Bound.BANDWIDTH else 1.0
        for hot in self._loops:
            loop, share = hot.loop, hot.samples.total() / self.samples.total()
            if share >= _NOTABLE_SHARE and loop.repeats and not self._library_at(loop.start):
                place = self._place_of(hot)
                for topic, text, gain in _advice_on(loop, self._limit_of(hot), room):
                    yield Advice(topic, text, place, share * gain)
        for name, own in self.lines().items():
            if name.startswith("libm.") and (share := own / self.samples.total()) >= _NOTABLE_SHARE:
                callers = (self._place_of(hot) for hot in self._loops)
                remedy = "With -ffast-math the compiler can call vector forms of them, and a polynomial may be quicker."
                text = f"{share:.0%} of its time is in the maths library's functions, one value at a time. {remedy}"
                yield Advice("maths_calls", text, next(filter(None, callers), None), share * 0.8)

    def listing(self) -> Iterator[str]:
        for hot in (each for each in self._loops if each.samples.total() >= _NOTABLE_SHARE / 3 * self.samples.total()):
            loop = hot.loop
            cycles = f"{loop.unit_cycles:.3g} cycles for its units, {loop.chain_cycles:.3g} for its longest chain"
            yield f"\n{self._files.name_at(loop.start) or 'the kernel'}: {self._limit_of(hot)}; {cycles}"
            for address, text in loop.listing():
                samples, line = hot.samples[address] or "", self._lines.get(address, "")
                yield f"{samples:>6}  {address - loop.start:4x}  {text:60} {line}"

    def _find_loops(self) -> list[_HotLoop]:
        by_span: dict[tuple[int, int], _HotLoop] = {}
        for address, own in self.samples.most_common(_MOST_ADDRESSES):
            known = (each for each in by_span.values() if each.loop.start <= address < each.loop.end)
            if hot := next((each for each in known if each.loop.is_innermost), None):
                hot.samples[address] = own
            elif loop := loop_around(address, _read_code):
                by_span.setdefault((loop.start, loop.end), _HotLoop(loop)).samples[address] = own
        return sorted(by_span.values(), key=lambda each: -each.samples.total())

    def _by_limit(self) -> Counter[Limit]:
        limits = Counter[Limit]()
        for hot in self._loops:
            limits[self._limit_of(hot)] += hot.samples.total()
        return limits

    def _limit_of(self, hot: _HotLoop) -> Limit:
        """A library's function is taken for what its library is for. A gather from a cache is like any load."""
        loop, is_cached = hot.loop, self._is_cached
        if (name := self._files.name_at(loop.start)).startswith(("libm.", "libmvec.")):
            return Limit.ARITHMETIC
        if _LIBC.match(name) and not loop.repeats:
            return Limit.ACCESSES if "mov" in loop.listing()[0][1] or "stos" in loop.listing()[0][1] else Limit.BRANCHES
        if loop.limit == Limit.ARITHMETIC and not is_cached and hot.waits_for_memory:
            return Limit.ACCESSES
        return Limit.ACCESSES if loop.limit == Limit.GATHER and is_cached else loop.limit

    def _place_of(self, hot: _HotLoop) -> str | None:
        """A tick lands just after a slow instruction, often on the loop's own count. So the last line is taken."""
        lines = {self._lines[address] for address in hot.samples if address in self._lines}
        return max(lines, key=lambda line: int(line.rpartition(":")[2]), default=None)

    def _library_at(self, address: int) -> str:
        name = self._files.name_at(address)
        return name if name.startswith("lib") else ""


def _advice_on(loop: Loop, limit: Limit, room: float) -> Iterator[tuple[str, str, float]]:
    if limit == Limit.POINTER_CHASE:
        yield "pointer_chase", "Follow several chains in one loop, or lay the data out in the order of its use.", 0.9
    elif limit == Limit.DEPENDENCY:
        text = (
            f"Each iteration waits about {loop.chain_cycles:.0f} cycles for the one before. Keep several independent "
            "results at once. If it is a sum of floats, -ffast-math lets the compiler do that."
        )
        yield "dependency", text, (1 - loop.unit_cycles / loop.chain_cycles) * room
    elif limit == Limit.GATHER:
        yield "gather", "Sort or block the indices so that neighbours share cache lines, or prefetch them.", 0.5
    elif limit == Limit.BRANCHES:
        yield "branches", "Replace the branches that depend on the data with selects or masks.", 0.4 * room
    if loop.is_strided:
        yield (
            "stride",
            "It steps over whole cache lines. Swap or tile the loops, so that the innermost is contiguous.",
            0.8,
        )
    if loop.is_scalar and limit != Limit.DEPENDENCY:
        yield "vectorise", "It computes one value at a time, and not in vectors.", 0.6 * room
    if loop.divisions and limit != Limit.ACCESSES:
        yield (
            "division",
            "Divisions and square roots are slow. Multiply by a reciprocal where that can be kept.",
            0.4 * room,
        )
    if loop.spills > 1:
        yield "spills", f"It spills {loop.spills} vector registers each time round. Use a smaller tile.", 0.3 * room


class _MappedFiles:
    def __init__(self) -> None:
        rows = (line.split(maxsplit=5) for line in from_bytes(Path("/proc/self/maps").read_bytes()).splitlines())
        self._starts = [(int(row[0].partition("-")[0], 16), posixpath.basename("".join(row[5:]))) for row in rows]

    def name_at(self, address: int) -> str:
        """It is empty for code that was linked in memory."""
        return self._starts[bisect.bisect_right(self._starts, address, key=lambda each: each[0]) - 1][1]


@functools.cache
def _own_memory() -> int:
    return os.open("/proc/self/mem", os.O_RDONLY)


def _read_code(address: int, length: int) -> bytes:
    try:
        return os.pread(_own_memory(), length, address)
    except (OSError, OverflowError):
        return b""
