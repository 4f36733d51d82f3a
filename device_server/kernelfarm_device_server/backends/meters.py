"""Counters of the energy that a device has used: NVML's, AMD SMI's and the processor's RAPL. They are only read."""

import ctypes
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from kernelfarm.model.device import Device, DeviceKind
from kernelfarm.worker.hiprtc import load_rocm_library
from kernelfarm_device_server.backends import nvml
from kernelfarm_device_server.backends.identity import nvidia_uuid, pci_address_in

_AMDSMI_INIT_AMD_GPUS = 2


class MeterError(Exception):
    """Its text says why there is no meter, and what would give one."""


class Meter(NamedTuple):
    name: str
    # Since some fixed time.
    read_joules: Callable[[], float]


def open_meter(device: Device) -> Meter:
    if device.kind != DeviceKind.GPU:
        return rapl(Path("/sys"), os.sched_getaffinity(0))
    if identity := nvidia_uuid(device.physical):
        return _nvidia(str(identity))
    return _amd(device.physical)


def _nvidia(identity: str) -> Meter:
    def read() -> float:
        if (millijoules := nvml.energy_mj(identity)) is None:
            raise MeterError("NVML counts energy only with the 'cuda' extra, from Volta on, and not under MIG.")
        return millijoules * 1e-3

    return Meter("nvml", read)


def _amd(physical: str) -> Meter:
    address, library, card = pci_address_in(physical), load_rocm_library("libamd_smi.so"), ctypes.c_void_p()
    lack = MeterError("this card's energy can be read only through NVML, or through AMD SMI's library under ROCM_PATH.")
    if not (address and library) or library.amdsmi_init(ctypes.c_uint64(_AMDSMI_INIT_AMD_GPUS)):
        raise lack
    packed = address.domain << 16 | address.bus << 8 | address.device << 3 | address.function
    if library.amdsmi_get_processor_handle_from_bdf(ctypes.c_uint64(packed), ctypes.byref(card)):
        raise lack

    def read() -> float:
        count, microjoules, timestamp = ctypes.c_uint64(), ctypes.c_float(), ctypes.c_uint64()
        if library.amdsmi_get_energy_count(
            card, ctypes.byref(count), ctypes.byref(microjoules), ctypes.byref(timestamp)
        ):
            raise MeterError("AMD SMI has no count of energy for this card.")
        return count.value * microjoules.value * 1e-6

    return Meter("amdsmi", read)


def rapl(sysfs: Path, cpus: Collection[int]) -> Meter:
    """It counts the whole of each package that those cores are in."""
    try:
        ids = (sysfs / f"devices/system/cpu/cpu{cpu}/topology/physical_package_id" for cpu in cpus)
        own = {each.read_text().strip() for each in ids}
        names = {each.parent: each.read_text() for each in sysfs.glob("class/powercap/intel-rapl:*/name")}
        zones = [zone for zone, name in names.items() if (it := re.match(r"package-(\d+)", name)) and it[1] in own]
        ranges = {zone: int((zone / "max_energy_range_uj").read_text()) for zone in zones}
        latest = {zone: int((zone / "energy_uj").read_text()) for zone in zones}
    except PermissionError:
        remedy = "The host's operator must let the server's user read /sys/class/powercap/intel-rapl:*/energy_uj."
        raise MeterError(f"only root may read RAPL. {remedy}") from None
    except (OSError, ValueError) as error:
        raise MeterError(f"RAPL can't be read: {error}.") from None
    if not zones:
        raise MeterError("the host has no RAPL counters, as is usual in a virtual machine.")
    total_uj = 0

    def read() -> float:
        nonlocal total_uj
        for zone in zones:
            before, latest[zone] = latest[zone], int((zone / "energy_uj").read_text())
            total_uj += (latest[zone] - before) % ranges[zone]  # it wraps every few minutes
        return total_uj * 1e-6

    return Meter("rapl", read)
