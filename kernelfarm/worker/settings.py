"""The settings that every worker has.

The workers of a private farm and of --with-workers have no command line, so the variables that they take, such as
KFARM_LOCK_DIR, are read here too.
"""

import math
import os
import re
import shlex
import shutil
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelfarm.model.access import TokenRole
from kernelfarm.model.errors import UsageError
from kernelfarm.model.limits import GIB, MIB, read_amount
from kernelfarm.transport import logins
from kernelfarm.transport.address import Address, split_host_and_port
from kernelfarm.worker.host import format_cpus, host_memory_bytes, parse_cpus
from kernelfarm.worker.sandbox.policy import SandboxPolicy, find_level
from kernelfarm.worker.slurm import Allocation, own_allocation

# The same for every user and every KFARM_HOME, or it would exclude nobody.
DEFAULT_LOCK_DIR = Path("/tmp/kernelfarm-locks")
# It counts only while the holder shows no sign of life.
DEFAULT_LOCK_TIMEOUT_S = 600.0
DEFAULT_DRAIN_TIMEOUT_S = 120.0


@dataclass(frozen=True)
class WorkerSettings:
    address: Address
    name: str
    cpus: tuple[int, ...]
    work_dir: Path | None
    lock_dir: Path
    lock_timeout_s: float
    drain_timeout_s: float
    cache_bytes: int
    sandbox: SandboxPolicy
    exit_when_idle_s: float | None = None
    probes: tuple[str, int] | None = None
    allocation: Allocation | None = None
    # The paths of the interpreters that the operator has named.
    interpreters: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(
        address: Address,
        *,
        name: str | None = None,
        cpus: str | None = None,
        work_dir: Path | None = None,
        lock_dir: Path | None = None,
        lock_timeout: float | None = None,
        drain_timeout: float | None = None,
        cache_size: str | None = None,
        sandbox: str | None = None,
        allow_read: Sequence[str] | None = None,
        allow_write: Sequence[str] | None = None,
        allow_env: Sequence[str] | None = None,
        memory_limit: str | None = None,
        process_limit: str | None = None,
        output_limit: str | None = None,
        exit_when_idle: float | None = None,
        probes: str | None = None,
        slurm: bool | None = None,
        python: Sequence[str] | None = None,
        hidden: Sequence[Path] = (),
    ) -> "WorkerSettings":
        if name is not None and not re.fullmatch(r"[\w.-]{1,200}", name):
            raise UsageError(f"--name may have letters, digits, dots, hyphens and underscores, unlike '{name}'.")
        if lock_timeout is not None and not 0 < lock_timeout < math.inf:
            raise UsageError(f"--lock-timeout must be a number of seconds above 0, not {lock_timeout:g}.")
        if exit_when_idle is not None and not 0 <= exit_when_idle < math.inf:
            raise UsageError(f"--exit-when-idle must be a number of seconds, or 0 for never, not {exit_when_idle:g}.")
        if probes and not re.search(r":\d+$", probes):
            raise UsageError(f"--probes takes HOST:PORT, such as 0.0.0.0:7422, not '{probes}'.")
        for variable in ("CC", "CXX", "CUDACXX", "HIPCXX"):
            try:
                shlex.split(os.environ.get(variable, ""))
            except ValueError:
                raise UsageError(f"${variable} has a quote that isn't closed: {os.environ[variable]}") from None
        allocation = own_allocation() if slurm else None
        cores, memory_bytes, own_name = parse_cpus(cpus), host_memory_bytes(), socket.gethostname()
        if allocation:
            if cpus and not set(cores).issubset(allocation.cpus):
                raise UsageError(f"--cpus is {cpus}, but Slurm has granted only {format_cpus(allocation.cpus)}.")
            cores = cores if cpus else allocation.cpus
            memory_bytes = min(memory_bytes, allocation.memory_bytes or memory_bytes)
            own_name = f"{allocation.node}-{allocation.job}"
        secrets = [*hidden, logins.home(), *map(Path, _list("token-file", None))]
        policy = SandboxPolicy(
            find_level(sandbox or os.environ.get("KFARM_SANDBOX") or "auto", is_shared=bool(address.token)),
            _amount("memory-limit", memory_limit, memory_bytes * 4 // 5),
            _amount("process-limit", process_limit, max(512, 8 * len(cores))),
            _amount("output-limit", output_limit, 256 * MIB),
            _paths("allow-read", allow_read),
            _paths("allow-write", allow_write),
            _list("allow-env", allow_env),
            tuple(str(each.absolute()) for each in secrets),
            os.path.expanduser("~"),  # noqa: PTH111 (Path's raises for a user who has none)
        )
        return WorkerSettings(
            address,
            name or re.sub(r"[^\w.-]", "-", own_name),
            cores,
            work_dir,
            lock_dir or Path(os.environ.get("KFARM_LOCK_DIR") or DEFAULT_LOCK_DIR),
            lock_timeout or DEFAULT_LOCK_TIMEOUT_S,
            DEFAULT_DRAIN_TIMEOUT_S if drain_timeout is None else drain_timeout,
            _amount("cache-size", cache_size, 8 * GIB),
            policy,
            exit_when_idle,
            split_host_and_port(probes) if probes else None,
            allocation,
            _interpreters(python or _variable("python").split(",")),
        )

    @staticmethod
    def beside_tracker(address: Address, folder: Path, name: str | None, secrets: Sequence[Path]) -> "WorkerSettings":
        """For a worker that shares its tracker's process. Users' code can't read the tracker's folder."""
        return WorkerSettings.of(address, name=name, work_dir=folder / "work", hidden=[folder, *secrets])


def find_tracker(url: str | None, ca: str | None, role: TokenRole) -> Address:
    address = logins.find_tracker(url, [role], ca=ca)
    if address is None:
        raise UsageError(
            f"this needs a tracker. Run the line from `kfarm token create --role {role}`, or pass --tracker."
        )
    return address


def _variable(option: str) -> str:
    return os.environ.get(f"KFARM_{option.upper().replace('-', '_')}", "")


def _interpreters(given: Sequence[str]) -> dict[str, str]:
    """A link isn't resolved, since an interpreter finds its virtual environment from the path that it is run by."""
    found = {}
    for text in filter(str.strip, given):
        name, _, path = (part.strip() for part in text.partition("="))
        if not (path and re.fullmatch(r"[\w.+-]{1,100}", name)):
            raise UsageError(f"--python takes NAME=PATH, such as torch=/opt/torch/bin/python, not '{text}'.")
        if name in found:
            raise UsageError(f"--python has the name '{name}' twice.")
        place = Path(path).expanduser()
        if not (program := shutil.which(place / "bin/python" if "/" in path and place.is_dir() else place)):
            raise UsageError(f"--python {name}: there is no interpreter at {path}.")
        found[name] = str(Path(program).absolute())
    return found


def _amount(option: str, given: str | None, default: int) -> int:
    text = given or _variable(option)
    if (amount := read_amount(f"--{option}", text) if text else default) < 1:
        raise UsageError(f"--{option} must be above 0.")
    return amount


def _list(option: str, given: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (*(given or ()), *_variable(option).split(":")))))


def _paths(option: str, given: Sequence[str] | None) -> tuple[str, ...]:
    paths = [Path(each).expanduser().resolve() for each in _list(option, given)]
    if missing := [path for path in paths if not path.exists()]:
        raise UsageError(f"--{option} names {missing[0]}, which doesn't exist.")
    return tuple(map(str, paths))
