"""Names for GPUs. A card has one unit under every back end, and no other card in the farm has that unit.

Only NVIDIA's own driver gives a UUID that is unique between hosts. Mesa's is made of the PCI address, and ROCm gives
every card without a serial number the same one. So other cards go by their host and their PCI address.
"""

import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kernelfarm.model.device import Device
from kernelfarm.worker.host import host_id

CUDA_VISIBLE, HIP_VISIBLE = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"

PCI_DEVICES = Path("/sys/bus/pci/devices")


class PciAddress(NamedTuple):
    domain: int
    bus: int
    device: int
    function: int

    def __str__(self) -> str:
        return "{:04x}:{:02x}:{:02x}.{:x}".format(*self)


def nvidia_unit(raw_uuid: bytes) -> str:
    """A PCI address wouldn't do for NVIDIA's cards, since the MIG instances of a card share it."""
    return f"gpu-{uuid.UUID(bytes=raw_uuid)}"


def nvidia_uuid(unit: str) -> uuid.UUID | None:
    try:
        return uuid.UUID(unit.removeprefix("gpu-"))
    except ValueError:
        return None


def cuda_name_of(device: Device) -> str:
    """Return what CUDA_VISIBLE_DEVICES calls one of NVIDIA's."""
    return f"{'MIG' if ' MIG ' in device.name else 'GPU'}-{nvidia_uuid(device.physical)}"


def hip_name_of(device: Device, variables: Mapping[str, str]) -> str:
    """HIP reads either variable, and numbers the cards that ROCR_VISIBLE_DEVICES has left."""
    shown = variables.get(HIP_VISIBLE) or variables.get(CUDA_VISIBLE)
    return shown.split(",")[device.index].strip() if shown else str(device.index)


def host_unit(place: PciAddress | uuid.UUID | str) -> str:
    """`place` tells the card from the others on this host."""
    return f"gpu-{host_id()}-{place}"


def pci_address_in(unit: str) -> PciAddress | None:
    found = re.search(r"-([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])$", unit.lower())
    return PciAddress(*(int(part, 16) for part in found.groups())) if found else None


def physical_id(units: tuple[str, ...]) -> str:
    """A GPU has several units only if its driver can't say which of those cards it is."""
    return "+".join(units)


def complete_address(vendor: int, bus: int, device: int, function: int) -> list[PciAddress]:
    """Return every address that a card may have, when its driver leaves out the PCI domain."""
    # The partitions of an AMD card have made-up function numbers, so Linux lists only function 0.
    files = sorted(PCI_DEVICES.glob(f"*:{bus:02x}:{device:02x}.0/vendor"))
    domains = [int(file.parent.name.partition(":")[0], 16) for file in files if int(file.read_text(), 16) == vendor]
    return [PciAddress(domain, bus, device, function) for domain in domains or [0]]
