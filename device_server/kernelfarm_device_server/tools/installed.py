"""Finds the tools that this host has for a device."""

import dataclasses
import functools
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from kernelfarm.model.device import Device, DeviceKind
from kernelfarm.worker.hiprtc import rocm_path
from kernelfarm_device_server.backends import nvidia_libraries

ADDRESS_SANITIZER, COMPUTE_SANITIZER, NCU, ROCPROF = "asan", "compute-sanitizer", "ncu", "rocprofv3"
_SYSTEM_LIBRARIES = (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib")


class Installed(NamedTuple):
    path: str
    # What the sandbox must let it read.
    folders: tuple[str, ...]


@functools.cache
def find_program(name: str) -> Installed | None:
    """PATH comes first, then a toolkit, and last a wheel."""
    homes = [rocm_path()] if name == ROCPROF else [each.parent for each in reversed(nvidia_libraries.folders())]
    search = os.pathsep.join([*os.get_exec_path(), *(str(each / "bin") for each in homes)])
    if not (found := shutil.which(name, path=search)):
        return None
    # What is in a bin folder is usually a script, which starts a program from a folder beside that.
    folder = Path(found).resolve().parent
    home = folder.parent if folder.name == "bin" and folder.parent != Path("/") else folder
    return Installed(str(Path(found).absolute()), (str(home),))


@functools.cache
def find_library(name: str) -> str | None:
    """Return the file of its newest release."""
    folders = map(Path, (*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *_SYSTEM_LIBRARIES))
    files = (each for folder in folders for each in folder.glob(f"{name}.so.*") if each.suffixes[-2] == ".so")
    numbered = [each for each in files if each.suffix[1:].isdecimal()]
    return str(max(numbered, key=lambda each: int(each.suffix[1:]))) if numbered else None


def with_tools(device: Device) -> Device:
    sanitizer = profiler = ""
    if device.kind == DeviceKind.SIMULATOR:
        sanitizer = "oclgrind"
    elif device.backend == "cpu" and find_library("libasan") and find_library("libubsan"):
        sanitizer = ADDRESS_SANITIZER
    elif device.backend == "cuda":
        sanitizer, profiler = (name if find_program(name) else "" for name in (COMPUTE_SANITIZER, NCU))
    elif device.backend == "rocm" and find_program(ROCPROF):
        profiler = ROCPROF
    return dataclasses.replace(device, sanitizer=sanitizer, profiler=profiler)
