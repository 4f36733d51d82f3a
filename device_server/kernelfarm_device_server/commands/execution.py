"""Runs one command, while it has the host's lock on each of its devices."""

import asyncio
import contextlib
import os
import stat
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kernelfarm.model.command import Command, CommandEnd, Printed, TreeFile
from kernelfarm.model.device import Device, DeviceKind
from kernelfarm.model.environments import command_wish
from kernelfarm.model.job import File
from kernelfarm.model.result import Lease, Status, TaskFailedError
from kernelfarm.model.tasks import JobTask, Outcome
from kernelfarm.worker.children import KILL_PATIENCE_S, Child, Exit, describe_exit
from kernelfarm.worker.context import WAITING_FOR_HARDWARE, WorkerContext
from kernelfarm.worker.link import SetPhase
from kernelfarm.worker.sandbox.policy import Allowances
from kernelfarm.worker.supervisor import Supervised
from kernelfarm_device_server.commands import cards, workspace
from kernelfarm_device_server.commands.output import Output
from kernelfarm_device_server.health import Health

# In the child's own folder. The rest of that is its HOME and its TMPDIR.
_WORK = "work"
_BY_SIGNAL = 128
# Python would hold its output back, since that goes to a pipe. git would give up at /etc, which it may not read.
_VARIABLES = {"PYTHONUNBUFFERED": "1", "GIT_CONFIG_NOSYSTEM": "1"}


class CommandExecution:
    def __init__(
        self,
        context: WorkerContext,
        task: JobTask,
        healths: Sequence[Health],
        set_phase: SetPhase,
        relay: Callable[[Printed], None],
    ) -> None:
        assert task.job.command
        self._context, self._task, self._command, self._healths = context, task, task.job.command, healths
        self._set_phase, self._relay = set_phase, relay
        self._devices = [health.offer.device for health in healths]

    async def run(self) -> Outcome:
        context, forks = self._context, self._context.environments.forks_for(command_wish(self._task.job), [])
        with contextlib.ExitStack() as held:
            kept = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="output-", dir=forks.scratch)))
            output = Output(kept, forks.policy.output_bytes, self._relay, held)
            has_devices, program = self._devices[0].kind == DeviceKind.GPU, _program_of(self._command, self._devices)
            child = forks.spawn("", shared=output.writers, has_devices=has_devices, program=program)
            try:
                child.assign(self._task.user, keeps_cache=True)
                folder = child.folders.home / _WORK
                self._set_phase("fetching its files")
                async with context.blobs.holding(each.digest for each in self._task.job.files()):
                    await asyncio.to_thread(workspace.lay_out, self._command.files, folder, context.blobs.path)
                lease, status, message, exit_status = await self._run_under_lock(child, output)
                self._set_phase("sending its files")
                artifacts = tuple(map(File, output.paths, await context.blobs.publish(output.paths.values())))
                try:
                    fetched = await self._fetch(folder) if child.has_ended else ()
                except TaskFailedError as failure:
                    fetched, status, message = (), failure.status, f"{message} {failure.message}".strip()
            finally:
                await child.kill()
        ended = CommandEnd(exit_status, fetched, tuple(each.local_id for each in self._devices))
        return Outcome(status=status, message=message, lease=lease, artifacts=artifacts, command=ended)

    async def _run_under_lock(self, child: Child, output: Output) -> tuple[Lease, Status, str, int | None]:
        context, is_gpu = self._context, self._devices[0].kind == DeviceKind.GPU
        units = [unit for health in self._healths for unit in health.offer.units]
        async with (
            context.locks.hold(units, exclusive=True, on_wait=lambda: self._set_phase(WAITING_FOR_HARDWARE)),
            # Its host code would disturb a timing on the cores.
            context.share_cores(self._set_phase) if is_gpu else contextlib.nullcontext(),
        ):
            for health in self._healths:
                if health.problem:
                    raise TaskFailedError(Status.LOST, f"{health.offer.device.id} is withdrawn, as {health.problem}")
                await health.free_card()
            self._set_phase("running")
            start = time.time()
            try:
                ending = await self._wait(child, output)
            finally:  # nothing of it may outlast the lock
                child.stop()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(child.finish(), KILL_PATIENCE_S)
            lease = Lease(start, time.time())
            if is_gpu and ending[0] != Status.OK:
                for health in self._healths:
                    await health.examine()
        return lease, *ending

    async def _wait(self, child: Child, output: Output) -> tuple[Status, str, int | None]:
        limit_s, finishing = self._task.job.policy.timeout_s, asyncio.ensure_future(child.finish())
        try:
            endings: list[asyncio.Future[Any]] = [finishing, output.offence]
            await asyncio.wait(endings, timeout=limit_s, return_when=asyncio.FIRST_COMPLETED)
        finally:
            has_ended = finishing.done()
            finishing.cancel()
            await asyncio.wait([finishing])
        output.drain()
        if output.offence.done():
            return _ending_of(Exit(0, output.offence.result()))
        if not has_ended:
            return Status.TIMEOUT, f"the command reached its limit of {limit_s:g} s. Raise --timeout.", None
        return _ending_of(finishing.result())

    async def _fetch(self, folder: Path) -> tuple[TreeFile, ...]:
        found = await asyncio.to_thread(workspace.find_fetched, self._command, folder)
        digests = await self._context.blobs.publish(folder / path for path in found) if found else []
        pairs = zip(found.items(), digests, strict=True)
        return tuple(TreeFile(path, digest, bool(status.st_mode & stat.S_IXUSR)) for (path, status), digest in pairs)


def _program_of(command: Command, devices: Sequence[Device]) -> Supervised:
    given = dict(each.split("=", 1) for each in command.variables)
    variables = {**_VARIABLES, **given, **cards.variables_for(devices, os.environ)}
    allowances = Allowances(hidden_devices=cards.hidden_files(devices), has_namespaces=True)
    return Supervised(command.argv, variables, _WORK, allowances=allowances)


def _ending_of(ended: Exit) -> tuple[Status, str, int | None]:
    if ended.code is None:
        return Status.LOST, "the command's process lost its fork server", None
    if ended.offence:
        return Status.CRASHED, f"the command was killed for {ended.offence}.", None
    if ended.code == 0:
        return Status.OK, "", 0
    exit_status = ended.code if ended.code > 0 else _BY_SIGNAL - ended.code
    return Status.CRASHED, f"the command {describe_exit(ended.code)}.", exit_status
