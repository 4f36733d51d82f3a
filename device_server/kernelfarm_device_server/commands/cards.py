"""Shows a command the cards that it has a lease on, and hides the rest.

Scripts often set CUDA_VISIBLE_DEVICES themselves, so the other cards' device files are hidden too. ROCm needs no such
thing, since what scripts set counts only among the cards that ROCR_VISIBLE_DEVICES has left.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kernelfarm.model.device import Device, DeviceKind
from kernelfarm_device_server.backends.identity import (
    CUDA_VISIBLE,
    HIP_VISIBLE,
    cuda_name_of,
    hip_name_of,
    nvidia_uuid,
    pci_address_in,
)

_ROCR = "ROCR_VISIBLE_DEVICES"


def variables_for(devices: Sequence[Device], own: Mapping[str, str]) -> dict[str, str | None]:
    """`own` is the server's environment."""
    if devices[0].backend == "rocm":
        numbers = [_rocr_name_of(each, own) for each in devices]
        return {_ROCR: ",".join(numbers), HIP_VISIBLE: None, CUDA_VISIBLE: None}
    return {CUDA_VISIBLE: ",".join(cuda_name_of(each) for each in devices if nvidia_uuid(each.physical))}


def _rocr_name_of(device: Device, own: Mapping[str, str]) -> str:
    """The server's numbers have been through HIP's list, and before that through ROCr's."""
    name = hip_name_of(device, own)
    return own[_ROCR].split(",")[int(name)].strip() if own.get(_ROCR) and name.isdecimal() else name


def hidden_files(devices: Sequence[Device], root: Path = Path("/")) -> tuple[str, ...]:
    if devices[0].kind != DeviceKind.GPU:  # it gets no device files at all
        return ()
    cards = dict(_nvidia_cards(root))
    identities = {str(nvidia_uuid(each.physical)) for each in devices}
    addresses = {str(pci_address_in(each.physical)) for each in devices}
    addresses |= {address for address, (identity, _) in cards.items() if identity in identities}
    others = [f"nvidia{minor}" for address, (_, minor) in cards.items() if address not in addresses]
    own = [path.name for each in addresses for path in root.glob(f"sys/bus/pci/devices/{each}/drm/*")]
    if devices[0].backend != "rocm":
        if not (own or addresses & cards.keys()):  # a MIG instance can't be told from its neighbours by its files
            return ()
        others += ["kfd"] if addresses & cards.keys() else []
        others += [f"dri/{path.name}" for path in root.glob("dev/dri/*") if path.name not in own]
    return tuple(sorted(f"/dev/{name}" for name in others))


def _nvidia_cards(root: Path) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield each card's PCI address, with its UUID and the number in its device file's name."""
    for path in root.glob("proc/driver/nvidia/gpus/*/information"):
        with contextlib.suppress(OSError):
            if found := re.search(r"^GPU UUID:\s+GPU-(\S+).*^Device Minor:\s+(\d+)", path.read_text(), re.M | re.S):
                yield path.parent.name.lower(), (found[1], found[2])
