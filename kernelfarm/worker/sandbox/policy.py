"""How a worker confines its children, as its operator has set that."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kernelfarm.model.causes import Code
from kernelfarm.model.errors import UsageError
from kernelfarm.model.variables import READ_BY_TOOLS
from kernelfarm.worker.sandbox import landlock, seccomp

LANDLOCK, SECCOMP, NONE = "landlock", "seccomp", "none"
MODES = ("auto", "required", "partial", "off")

_SECRET = re.compile(r"TOKEN|SECRET|PASSW|KEY|CREDENTIAL")


@dataclass(frozen=True)
class SandboxPolicy:
    level: str
    memory_bytes: int
    processes: int
    output_bytes: int
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    # Never readable, even below a folder that is.
    hidden: tuple[str, ...] = ()
    # The worker's own, which is readable only in the parts that are named.
    home: str = "/"

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """Return what children get of the worker's environment."""
        if self.level == NONE:
            return {name: value for name, value in own.items() if not name.startswith("KFARM_TOKEN")}
        wanted = (
            name
            for name in own
            if name in self.variables or (READ_BY_TOOLS.fullmatch(name) and not _SECRET.search(name))
        )
        passed = {name: own[name] for name in wanted if not name.startswith("KFARM_TOKEN")}
        # Children get another HOME, and must still find packages that were installed with pip's --user.
        return {"PYTHONUSERBASE": f"{self.home}/.local", **passed}


class SandboxFolders(NamedTuple):
    """One child's own folders."""

    home: str
    # It can only read this one.
    given: str
    # For drivers' caches. It may outlive the child, but is only ever one user's.
    cache: str
    has_devices: bool
    # It runs nothing of a user's, so it needs no sandbox.
    trusted: bool


@dataclass(frozen=True)
class Allowances:
    """How the sandbox differs for a program that runs under a supervisor."""

    # A tool's own installation.
    readable: tuple[str, ...] = ()
    # The device files of the cards that it has no lease on.
    hidden_devices: tuple[str, ...] = ()
    # A loopback and a /dev/shm of its own. It gets those only if the host allows.
    has_namespaces: bool = False


def find_level(mode: str, *, is_shared: bool = False) -> str:
    """A worker `is_shared` if its tracker has tokens. Others' code then runs beside its secrets."""
    if mode not in MODES:
        raise UsageError(f"--sandbox is {', '.join(MODES[:-1])} or {MODES[-1]}, not '{mode}'.")
    offered = (
        {LANDLOCK: landlock.version() >= landlock.USABLE_SINCE, SECCOMP: seccomp.is_available()}
        if mode != "off"
        else {}
    )
    if (mode == "required" or (mode == "auto" and is_shared)) and not all(offered.values()):
        lacking = "a kernel with Landlock, from 5.19 on" if not offered[LANDLOCK] else "libseccomp2"
        raise UsageError(
            f"the sandbox needs {lacking}, which this host lacks, so users' code could read and change this worker's "
            "files. If you trust them all, pass --sandbox partial, or set KFARM_SANDBOX=partial."
        )
    return "+".join(name for name, present in offered.items() if present) or NONE


def explain_denial(code: Code | None, level: str) -> str:
    """Return what to add to a failed task's message, if the sandbox may be its cause."""
    if code == Code.OUT_OF_MEMORY:
        return "\nThe worker's --memory-limit bounds what one process may take."
    if level == NONE or code != Code.PERMISSION_DENIED:
        return ""
    return (
        "\nThis ran in a sandbox, with no network and few files. To let it read a path, start the worker with "
        "--allow-read, or set KFARM_ALLOW_READ for a private farm."
    )
