"""Selectors: how a user says which devices a job may run on."""

import dataclasses
import functools
import sys
from dataclasses import dataclass

from kernelfarm.model.backends import REGISTRY
from kernelfarm.model.device import Device, DeviceKind
from kernelfarm.model.errors import UsageError
from kernelfarm.model.job import Model

# The term that holds for each device whose server has a sanitizer for it.
SANITIZER = "sanitizer"
_PREFERRED_KINDS = (DeviceKind.GPU, DeviceKind.CPU, DeviceKind.SIMULATOR)


@dataclass(frozen=True, slots=True)
class Selector:
    terms: tuple[str, ...]
    every_model: bool

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def parse(text: str) -> "Selector":
        terms = [term.strip() for term in text.split(",")] if text else []
        if any(not term or term.startswith("=") for term in terms):
            raise UsageError(f"the selector '{text}' has an empty part. Write one like 'opencl,rack=3'.")
        if len(backends := {term.lower() for term in terms}.intersection(REGISTRY)) > 1:
            each = " ".join(f"--on {backend}" for backend in sorted(backends))
            raise UsageError(f"no device can match '{text}', since commas mean \"and\". Write {each}.")
        narrowing = tuple(term for term in terms if term.lower() != "all")
        return Selector(narrowing, every_model=len(narrowing) < len(terms))

    @property
    def pool(self) -> str:
        """Its label=value terms, in one spelling."""
        labels = (term.partition("=") for term in self.terms if "=" in term)
        return ",".join(sorted({f"{name.strip()}={value.strip()}" for name, _, value in labels}))

    def matches(self, device: Device) -> bool:
        if device.kind == DeviceKind.SIMULATOR and not any(it == SANITIZER or _names(it, device) for it in self.terms):
            return False
        return all(_holds(term, device) for term in self.terms)

    def preference(self, device: Device) -> tuple[object, ...]:
        """Return a key that sorts the best match first. A simulator's sanitizer finds the most, races included."""
        return SANITIZER in self.terms and device.kind != DeviceKind.SIMULATOR, *preference(device)

    def matches_model(self, model: Model, pool: str = "") -> bool:
        """A stored timing counts by its model and its pool, so terms for ids, servers and other labels never match."""
        labels = dict(term.split("=", 1) for term in pool.split(",") if term)
        known = Device(id="", backend=model.backend, name=model.name, driver="", target="", kind=DeviceKind.GPU)
        return self.matches(dataclasses.replace(known, labels=labels))


def preference(device: Device) -> tuple[int, int, int, int, str]:
    """Return a key that sorts the best device first."""
    backend = REGISTRY[device.backend].preference if device.backend in REGISTRY else sys.maxsize
    return _PREFERRED_KINDS.index(device.kind), backend, -device.compute_units, -device.memory_bytes, device.id


def _names(term: str, device: Device) -> bool:
    if term.lower() in REGISTRY:
        return False
    return term in (device.id, device.local_id) or term.lower() in device.name.lower()


def _holds(term: str, device: Device) -> bool:
    if term.lower() in REGISTRY:
        return term.lower() == device.backend
    if term == SANITIZER:
        return bool(device.sanitizer)
    label, equals, value = term.partition("=")
    if equals:
        return {"server": device.server, **device.labels}.get(label.strip()) == value.strip()
    return term == device.server or _names(term, device)
