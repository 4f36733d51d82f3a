"""What a running worker has to work with."""

import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelfarm.model.errors import UsageError
from kernelfarm.worker.blob_cache import BlobCache
from kernelfarm.worker.children import ForkServer, Interpreter
from kernelfarm.worker.environments import Environments
from kernelfarm.worker.host import core_units
from kernelfarm.worker.host_lock import HostLocks
from kernelfarm.worker.link import SetPhase
from kernelfarm.worker.sandbox.policy import LANDLOCK, SECCOMP
from kernelfarm.worker.settings import WorkerSettings
from kernelfarm.worker.work_folder import WorkFolder

log = logging.getLogger(__name__)

_WAITING = "waiting for a timing on the same cores to end"
WAITING_FOR_HARDWARE = "waiting for a build, or another farm's job, on the same hardware"


@dataclass(frozen=True)
class WorkerContext:
    cpus: tuple[int, ...]
    forks: ForkServer
    locks: HostLocks
    blobs: BlobCache
    folder: WorkFolder
    environments: Environments

    @property
    def fork_servers(self) -> list[ForkServer]:
        return [self.forks, *self.environments.fork_servers]

    def share_cores(self, set_phase: SetPhase = lambda _: None) -> contextlib.AbstractAsyncContextManager[None]:
        """Hold this around work that would disturb a timing on the same cores."""
        return self.locks.hold(core_units(self.cpus), exclusive=False, on_wait=lambda: set_phase(_WAITING))

    def share_a_core(self, set_phase: SetPhase) -> contextlib.AbstractAsyncContextManager[None]:
        """For a moment's work in one thread. Linux runs that on an idle core, so it needn't wait for the others."""
        return self.locks.share_any(core_units(self.cpus), on_wait=lambda: set_phase(_WAITING))


@contextlib.contextmanager
def open_context(
    settings: WorkerSettings, preload: Sequence[str], environment: Mapping[str, str]
) -> Iterator[WorkerContext]:
    locks = HostLocks(settings.lock_dir, settings.lock_timeout_s)
    try:
        if settings.work_dir:
            settings.work_dir.mkdir(parents=True, exist_ok=True)
        temporary = tempfile.TemporaryDirectory(prefix="kfarm-", dir=settings.work_dir, ignore_cleanup_errors=True)
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}. Pass another --work-dir.") from None
    scratch = Path(temporary.name).resolve()
    policy = dataclasses.replace(settings.sandbox, hidden=(*settings.sandbox.hidden, str(scratch)))
    if policy.level != f"{LANDLOCK}+{SECCOMP}":
        log.warning("users' code is not fully confined: the sandbox is '%s'. See docs/farm/security.md", policy.level)
    folder = WorkFolder(scratch)
    blobs = BlobCache(settings.address, folder.blobs, settings.cache_bytes)
    forks = ForkServer(preload, settings.cpus, environment, policy, scratch)

    def start_forks(modules: Sequence[str], interpreter: Interpreter) -> ForkServer:
        return ForkServer(modules, settings.cpus, environment, policy, scratch, interpreter, forks.caches)

    environments = Environments(settings.interpreters, start_forks)
    with temporary, contextlib.closing(forks), contextlib.closing(environments), contextlib.closing(blobs):
        yield WorkerContext(settings.cpus, forks, locks, blobs, folder, environments)
