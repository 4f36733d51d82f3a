"""What this host's CPU is, and the target that suits it."""

import os
import platform
import re
from pathlib import Path

import llvmlite.binding as llvm

from kernelfarm.model.device import Device, DeviceKind
from kernelfarm.model.target import Target
from kernelfarm.model.tasks import Offer
from kernelfarm.worker.host import host_memory_bytes

# The features that compilers use unasked. A hypervisor can hide any of them, whatever the CPU's
# name promises, so the target says of each whether it is there.
_X86_FEATURES = "sse4.2 popcnt avx avx2 fma f16c bmi bmi2 lzcnt movbe avx512f".split()  # noqa: SIM905
_AVX512_FEATURES = [f"avx512{part}" for part in ("cd", "bw", "dq", "vl", "vbmi", "vnni", "bf16", "fp16")]


def describe() -> Offer:
    cores = len(os.sched_getaffinity(0))
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    target = Target.of("llvm", {"mtriple": triple, "mcpu": cpu, "mattr": _features(), "num-cores": cores})
    model = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    device = Device(
        id="cpu:0",
        backend="cpu",
        name=f"{' '.join(model[1].split()) if model else cpu} ({cores} core{'s' * (cores > 1)})",
        driver=f"{platform.system()} {platform.release()}",
        target=str(target),
        kind=DeviceKind.CPU,
        compute_units=cores,
        memory_bytes=host_memory_bytes(),
        max_buffer_bytes=host_memory_bytes(),
    )
    return Offer(device, machine=target.architecture)


def _features() -> list[str]:
    try:
        present = llvm.get_host_cpu_features()
    except RuntimeError:
        return []
    names = sorted(present)
    if platform.machine() == "x86_64":
        names = _X86_FEATURES + _AVX512_FEATURES * bool(present.get("avx512f"))
    return [f"{'+' if present.get(name) else '-'}{name}" for name in names]
