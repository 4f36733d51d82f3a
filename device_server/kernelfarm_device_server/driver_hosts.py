"""The objects that a child hosts in order to ask a driver something. Drivers crash and hang too."""

import dataclasses
import functools

from kernelfarm.model.device import Device, DeviceKind
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Product, WorkerInfo
from kernelfarm.worker.compiler_host import CompilerHost
from kernelfarm.worker.compiling import Compilation
from kernelfarm_device_server.backends import load_backend, trial
from kernelfarm_device_server.backends.cuda.compute_mode import is_exclusive_process
from kernelfarm_device_server.backends.interface import Backend


class Surveyor:
    def __init__(self, backend: str) -> None:
        self._name = backend

    @functools.cached_property
    def _backend(self) -> Backend:
        return load_backend(self._name)

    def survey(self) -> WorkerInfo:
        try:
            offers = self._backend.find_devices()
        except (ImportError, OSError) as error:  # a library isn't installed
            raise TaskFailedError(Status.LOST, str(error)) from None
        offers = [
            dataclasses.replace(each, exclusive_process=any(map(is_exclusive_process, each.units))) for each in offers
        ]
        toolchains = [toolchain for offer in offers for toolchain in self._backend.toolchains(offer)]
        return WorkerInfo(offers=tuple(offers), toolchains=tuple(toolchains))

    def try_out(self, device: Device) -> None:
        self._backend.try_out(self._backend.locate(device))

    def time_canary(self, device: Device) -> float:
        if device.kind != DeviceKind.GPU:
            return trial.time_arithmetic()
        return trial.time_sweep(self._backend.open(self._backend.locate(device)))


class Compiler(CompilerHost):
    """Builds with one device's driver."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._backend = load_backend(device.backend)
        self._index = self._backend.locate(device)

    def build(self, compilation: Compilation) -> Product:
        return self._backend.compile(compilation, self._index)
