"""How many of a kernel's warps one compute unit of a GPU can hold, and what stops it from holding more.

NVIDIA's figures are those of cuda_occupancy.h and of Nsight Compute's calculator, and AMD's are those of LLVM.
"""

import dataclasses
from typing import NamedTuple

from kernelfarm.model.dtypes import round_up
from kernelfarm.model.resources import OccupancyLimit, Resources
from kernelfarm.model.target import Target, compute_capability


class _Unit(NamedTuple):
    """A multiprocessor, a compute unit, or on RDNA a pair of those."""

    warps: int
    blocks: int
    shared_kib: int
    # The registers that each of its partitions has for one lane, and how many of those a warp is given at a time.
    registers: int = 512
    register_step: int = 8
    partitions: int = 4
    # Shared memory is given in steps too, and the driver keeps some for each block.
    shared_step: int = 256
    reserved_bytes: int = 0


def _since_ampere(warps: int, blocks: int, shared_kib: int) -> _Unit:
    return _Unit(warps, blocks, shared_kib, shared_step=128, reserved_bytes=1024)


_NVIDIA = {
    **dict.fromkeys((50, 53, 62), _Unit(64, 32, 64)),
    **dict.fromkeys((52, 61, 70, 72), _Unit(64, 32, 96)),
    60: _Unit(64, 32, 64, registers=1024, partitions=2),
    75: _Unit(32, 16, 64),
    80: _since_ampere(64, 32, 164),
    **dict.fromkeys((86, 88), _since_ampere(48, 16, 100)),
    87: _since_ampere(48, 16, 164),
    **dict.fromkeys((89, 120, 121), _since_ampere(48, 24, 100)),
    **dict.fromkeys((90, 100, 103), _since_ampere(64, 32, 228)),
    110: _since_ampere(48, 24, 228),
}
_GCN = _Unit(40, 16, 64, registers=256, register_step=4, shared_step=512)
_CDNA2 = _Unit(32, 16, 64, shared_step=512)
_RDNA2 = _Unit(64, 32, 128, registers=1024, register_step=16, shared_step=512)
_AMD = {
    "gfx802": _GCN._replace(warps=32),
    **dict.fromkeys(("gfx90a", "gfx942"), _CDNA2),
    "gfx950": _CDNA2._replace(shared_kib=160, shared_step=1280),
    **dict.fromkeys(("gfx1010", "gfx1011", "gfx1012", "gfx1013"), _RDNA2._replace(warps=80, register_step=8)),
    **dict.fromkeys(
        ("gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"), _RDNA2._replace(registers=1536, register_step=24)
    ),
}


def with_occupancy(used: Resources, threads: int, target: Target) -> Resources:
    """`used` includes the launch's dynamic shared memory. It is returned as it is where the target doesn't tell."""
    if not ((unit := _unit_of(target)) and threads and used.registers is not None):
        return used
    warps = _warps(threads, target)
    # On AMD's GPUs it is the barriers that run out, and a block of one wave needs none.
    most_blocks = unit.warps if target.kind == "rocm" and warps == 1 else unit.blocks
    shared_bytes = round_up((used.shared_bytes or 0) + unit.reserved_bytes, unit.shared_step)
    with_registers = unit.partitions * (unit.registers // round_up(used.registers or 1, unit.register_step))
    # Where several are equal, the block's size is named, since less of anything else would gain nothing.
    blocks = {
        OccupancyLimit.BLOCK_SIZE: min(unit.warps // warps, most_blocks),
        OccupancyLimit.REGISTERS: with_registers // warps,
        OccupancyLimit.SHARED_MEMORY: (unit.shared_kib << 10) // shared_bytes if shared_bytes else most_blocks,
    }
    limit = min(blocks, key=blocks.__getitem__)
    occupancy = blocks[limit] * warps / unit.warps
    return dataclasses.replace(used, occupancy=occupancy, occupancy_limit=limit if occupancy < 1 else None)


def _warps(threads: int, target: Target) -> int:
    return -(-threads // (target.limit("thread_warp_size") or 1))


def _unit_of(target: Target) -> _Unit | None:
    if target.kind == "cuda" and target.text("arch"):
        return _NVIDIA[compute_capability(target.text("arch"))]
    if target.kind == "rocm" and (chip := target.text("mcpu").partition(":")[0]):
        return _AMD.get(chip, _RDNA2 if chip.startswith("gfx1") else _GCN)
    return None
