"""Reads the x86-64 loop around an instruction, and says what limits it, on a rough model of any recent core.

An iteration can't be quicker than its units allow, nor than the longest chain of results that it hands to the next.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import capstone
from capstone import x86

# Takes an address and a length, and returns as much of this process's code there as can be read.
ReadCode = Callable[[int, int], bytes]

_LONGEST_LOOP_BYTES, _CACHE_LINE_BYTES = 16 << 10, 64
# In a cycle.
_INSTRUCTIONS, _FLOAT_OPERATIONS, _ACCESSES = 4, 2, 2
_LOAD_CYCLES, _DIVIDER_CYCLES = 5, 4
_LATENCIES = {r"v?p?i?div|v?sqrt": 14, r"vfn?m(add|sub)|v?(mul|cvt|pmul|pmadd|round|rcp|rsqrt)": 4}
_LATENCIES |= {r"v?(add|sub|min|max|hadd)[sp][sdh]$|i?mul|popcnt|crc32|vperm|vextract|vinsert": 3, r"v?mov": 0}
_FLOAT = re.compile(r"v?(fn?m(add|sub)\w*|add|sub|mul|div|sqrt|min|max|rcp\d*|rsqrt\d*)(?P<width>[sp])[sdh]$")
# These move data or steer, and compute nothing.
_CHORE = re.compile(
    r"v?p?(mov|broadcast|insr|extr|insert|extract|unpck|shuf|perm|gather)|j|cmp|test|lea|nop|push|pop|call"
)
# These overwrite their first operand without reading it.
_OVERWRITES = re.compile(r"mov|lea|set|pop|cvt|sqrt|pshuf|pmov|s[ah][lr]x|rorx|andn|[lt]zcnt|v(?!fn?m|pdp|pternlog)")
_ONLY_READS = re.compile(r"j|cmp$|test|bt$|v?u?comis|v?ptest|push|call|nop|prefetch")
# A chain that takes this many times what the units need is what the loop waits for.
_CHAINED = 2.0
# Long enough that no chain without a load in it comes near.
_MISS_CYCLES = 100_000

_disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
_disassembler.detail = True


class Limit(StrEnum):
    # Each load's address comes from the last one.
    POINTER_CHASE = auto()
    DEPENDENCY = auto()
    # Its addresses come from other loads, which don't depend on one another.
    GATHER = auto()
    ACCESSES = auto()
    ARITHMETIC = auto()
    # Its data decide its branches, and only a counter could say how often they are mispredicted.
    BRANCHES = auto()


@dataclass(frozen=True)
class _Instruction:
    address: int
    text: str
    mnemonic: str
    # Registers, and a place in memory by its text.
    reads: frozenset[str]
    writes: frozenset[str]
    place: str
    place_registers: frozenset[str]
    loads: bool
    stores: bool

    @property
    def latency(self) -> int:
        return next((cycles for pattern, cycles in _LATENCIES.items() if re.match(pattern, self.mnemonic)), 1)


class Loop:
    """Code that is in no loop, such as a library's function, is taken as far as its return."""

    def __init__(self, decoded: Sequence[Any], *, repeats: bool) -> None:
        self._body = body = [_instruction(each) for each in decoded]
        self.start, self.end, self.repeats = decoded[0].address, decoded[-1].address + decoded[-1].size, repeats
        self.is_innermost = repeats and not any(self.start < _target_of(each) <= each.address for each in decoded)
        self._changed = {name for each in body for name in each.writes}
        floats = [found for each in body if (found := _FLOAT.match(each.mnemonic))]
        self.is_scalar = 2 * sum(each["width"] == "s" for each in floats) > len(floats)
        self.divisions = sum(bool(re.search("div|sqrt", each.mnemonic)) for each in body)
        in_memory = [each for each in body if each.loads or each.stores]
        self.spills = sum(each.stores and "rsp" in each.place_registers and "mm" in each.text for each in in_memory)
        self._accesses = sum(each.loads + each.stores for each in in_memory if "rip" not in each.place_registers)
        indices = {name for each in in_memory for name in each.place_registers}
        working = (each for each in body if not _CHORE.match(each.mnemonic) and indices.isdisjoint(each.writes))
        # One of them counts the iterations.
        self._operations = max(sum(1 for _ in working) - 1, len(floats)) + 2 * _DIVIDER_CYCLES * self.divisions
        issued = sum(not re.match(r"v?mov|j|nop", each.mnemonic) or each in in_memory for each in body)
        self.unit_cycles = max(
            issued / _INSTRUCTIONS,
            len(floats) / _FLOAT_OPERATIONS,
            len(in_memory) / _ACCESSES,
            self.divisions * _DIVIDER_CYCLES,
            1,
        )
        is_whole = repeats and not any(each.mnemonic == "call" for each in body)
        self.chain_cycles = self._chain(_LOAD_CYCLES) if is_whole else 0.0
        self._chases = is_whole and self._chain(_MISS_CYCLES) > _MISS_CYCLES / 2
        self._has_branches = sum(each.mnemonic.startswith("j") for each in body) > 1 and 4 * len(floats) < len(body)
        self.is_strided = repeats and any(self._strides(each, in_memory) for each in body)

    @property
    def limit(self) -> Limit:
        if self._chases:
            return Limit.POINTER_CHASE
        if self.chain_cycles > _CHAINED * self.unit_cycles:
            return Limit.DEPENDENCY
        if self.repeats and self._has_branches:
            return Limit.BRANCHES
        if self._operations > self._accesses or not self._accesses:
            return Limit.ARITHMETIC
        return Limit.GATHER if self.repeats and self._gathers() else Limit.ACCESSES

    def after_accesses(self) -> list[int]:
        """Return the addresses of the instructions that follow a load or a store."""
        pairs = zip(self._body, [*self._body[1:], self._body[0]], strict=True)
        return [after.address for each, after in pairs if each.loads or each.stores]

    def listing(self) -> list[tuple[int, str]]:
        return [(each.address, each.text) for each in self._body]

    def _chain(self, address_cycles: int) -> float:
        """Return the cycles that each iteration adds on a core with no limit on its units."""
        ready, latest = dict[str, int](), []
        for _ in range(6):
            for each in self._body:
                inputs = [ready.get(name, 0) for name in each.reads]
                is_fixed = self._changed.isdisjoint(each.place_registers)
                if each.loads:  # from a fixed place it is a variable, which a store hands on
                    addressed = (ready.get(name, 0) + address_cycles for name in each.place_registers)
                    inputs += [ready.get(each.place, 0) + _LOAD_CYCLES] if is_fixed else addressed
                written = (*each.writes, *([each.place] if each.stores and is_fixed else []))
                ready |= dict.fromkeys(written, max(inputs, default=0) + each.latency)
            latest.append(dict(ready))
        return max((latest[-1][name] - latest[-3][name] for name in ready), default=0) / 2

    def _gathers(self) -> bool:
        loaded = set[str]()
        for each in self._body:
            if "gather" in each.mnemonic or ((each.loads or each.stores) and loaded & each.place_registers):
                return True
            is_data = (each.loads and self._changed & each.place_registers) or loaded & each.reads
            loaded = loaded | each.writes if is_data else loaded - each.writes
        return False

    def _strides(self, step: _Instruction, in_memory: Sequence[_Instruction]) -> bool:
        """Whether that moves a pointer on by more than the loop reads through it."""
        users = [each for each in in_memory if step.writes & each.place_registers and "mmword" not in each.place]
        found = re.fullmatch(r"add \w+, (r\w+|0x\w+)", step.text)
        return bool(users and found and (found[1][0] == "r" or int(found[1], 16) >= _CACHE_LINE_BYTES * len(users)))


def loop_around(address: int, read_code: ReadCode) -> Loop | None:
    """It ends with the first jump after that address that leads back to before it."""
    ahead = []
    for each in _disassembler.disasm(read_code(address, _LONGEST_LOOP_BYTES), address):
        ahead.append(each)
        if (target := _target_of(each)) and address - _LONGEST_LOOP_BYTES < target <= address:
            behind = list(_disassembler.disasm(read_code(target, address - target), target))
            return Loop([*behind, *ahead], repeats=True)
        if each.mnemonic.endswith("ret") or (each.mnemonic.endswith("jmp") and not target):
            break
    return Loop(ahead, repeats=False) if ahead else None


def _target_of(decoded: Any) -> int:
    """Return 0 for what is no direct jump."""
    is_direct = decoded.mnemonic.startswith("j") and decoded.operands[0].type == x86.X86_OP_IMM
    return int(decoded.operands[0].imm) if is_direct else 0


def _instruction(decoded: Any) -> _Instruction:
    """Which operands are read is worked out here, since Capstone's tables have gaps among the vector instructions."""
    mnemonic, operands = decoded.mnemonic, decoded.operands

    def named(*registers: int) -> set[str]:
        return {_widest(decoded.reg_name(each)) for each in registers if each}

    at, memory = next(((at, each.mem) for at, each in enumerate(operands) if each.type == x86.X86_OP_MEM), (-1, None))
    registers = [named(each.reg) if each.type == x86.X86_OP_REG else set[str]() for each in operands]
    addressing = named(memory.base, memory.index) if memory else set[str]()
    has_result = not _ONLY_READS.match(mnemonic) and (len(operands) > 1 or not re.match("i?(div|mul)", mnemonic))
    keeps_first = not (has_result and (_OVERWRITES.match(mnemonic) or (mnemonic == "imul" and len(operands) == 3)))
    reads = named(*decoded.regs_read).union(*registers[0 if keeps_first else 1 :])
    if re.search("xor|^sub$", mnemonic) and len(operands) > 1 and registers[-1] == registers[-2]:  # it makes a zero
        reads = set()
    is_access = memory is not None and mnemonic not in ("lea", "nop")
    # AVX-512's mask is an operand, but is written with no comma before it.
    place = next((each.partition(" {")[0] for each in decoded.op_str.split(", ") if "[" in each), "")
    return _Instruction(
        decoded.address,
        f"{mnemonic} {decoded.op_str}".strip(),
        mnemonic,
        frozenset(reads if is_access else reads | addressing),
        frozenset(named(*decoded.regs_write).union(*registers[:1] if has_result else ())),
        place if is_access else "",
        frozenset(addressing if is_access else ()),
        loads=is_access and (at > 0 or keeps_first),
        stores=is_access and at == 0 and has_result,
    )


def _widest(register: str) -> str:
    """Name eax, ax and al as rax, and xmm1 and ymm1 as zmm1."""
    if found := re.fullmatch(r"[xyz](mm\d+)|(r\d+)[dwb]?|[re]?([abcd])[xlh]|[re]?([sd]i|[sb]p)l?", register):
        vector, numbered, lettered, pointer = found.groups()
        return f"z{vector}" if vector else numbered or (f"r{lettered}x" if lettered else f"r{pointer}")
    return register
