"""Starts, joins and leaves the private farm. Linux only.

It has one tracker, and a group of workers for each environment that its clients have. Each of those parts has a folder,
where two file locks decide its life, and the kernel releases them however a process ends. Each client holds
`clients.lock` shared, and the part exits once it can lock that file exclusively. The part's process holds `farm.lock`
for its whole life, so a client that can take `farm.lock` must start the part.
"""

import contextlib
import fcntl
import hashlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from kernelfarm.model.errors import FarmError
from kernelfarm.model.variables import READ_BY_TOOLS, READ_BY_WORKERS
from kernelfarm.transport.address import Address
from kernelfarm.transport.logins import home

CLIENTS_LOCK, FARM_LOCK, SOCKET, LOG, GROUPS = "clients.lock", "farm.lock", "tracker.sock", "farm.log", "groups"
TRACKER, WORKERS = "tracker", "workers"
START_TIMEOUT_S = 60.0
# A cold driver compiles its own libraries first.
WORKERS_TIMEOUT_S = 900.0
EXIT_TIMEOUT_S = 15.0
POLL_S, WORKERS_POLL_S = 0.005, 0.05


def default_folder() -> Path:
    return home() / "farm"


def socket_path(folder_descriptor: int) -> str:
    """A socket's path may have only 107 bytes, so it is reached through its open folder."""
    return f"/proc/self/fd/{folder_descriptor}/{SOCKET}"


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_running(part: Path) -> bool:
    try:
        with (part / FARM_LOCK).open() as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


class PrivateFarm:
    """One client's hold on the private farm, which keeps it running."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._environment = folder, _farm_environment()
        group = _group_for(self._environment)
        self._parts = {TRACKER: folder, WORKERS: folder / GROUPS / group}
        self._started: subprocess.Popen[bytes] | None = None
        self._started_parts: list[str] = []
        self._memberships = contextlib.ExitStack()
        try:
            for part in self._parts.values():
                part.mkdir(mode=0o700, parents=True, exist_ok=True)
                membership = self._memberships.enter_context((part / CLIENTS_LOCK).open("a"))
                fcntl.flock(membership, fcntl.LOCK_SH)  # waits out a process that is exiting
            self._descriptor = os.open(folder, os.O_RDONLY)
            self.address = Address(f"unix:{socket_path(self._descriptor)}", group=group)
            self.start_if_absent()
        except OSError as error:
            self._memberships.close()
            problem = f"{error.filename or folder} can't be used for a farm: {error.strerror}."
            raise FarmError(f"{problem} Remove it, or set KFARM_HOME to another folder.") from None

    def start_if_absent(self) -> bool:
        """Start the parts that aren't running, and return whether there were any."""
        with contextlib.ExitStack() as opened:
            locks = {name: opened.enter_context((part / FARM_LOCK).open("a")) for name, part in self._parts.items()}
            if not (absent := [name for name, lock in locks.items() if _try_lock(lock, fcntl.LOCK_EX)]):
                return False
            self._started_parts = absent
            log = opened.enter_context(self._log.open("w"))
            self._started = subprocess.Popen(
                [sys.executable, "-Pm", "kernelfarm.private_host", self.folder, self.address.group, *absent],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[locks[name].fileno() for name in absent],
                env=self._environment,
                cwd="/",
                start_new_session=True,  # out of reach of this terminal's Ctrl-C
            )
            return True

    def wait_until_ready(self, has_workers: Callable[[], bool]) -> None:
        """Wait until the farm takes work, and restart what has died. A tracker waits for its own workers itself."""
        self._wait_until(self._is_listening, START_TIMEOUT_S, POLL_S)
        if TRACKER not in self._started_parts:
            self._wait_until(has_workers, WORKERS_TIMEOUT_S, WORKERS_POLL_S)

    def close(self) -> None:
        """Leave the farm. The last client to leave waits until the farm's processes are gone."""
        self._memberships.close()
        deadline = time.monotonic() + EXIT_TIMEOUT_S
        while any(map(is_running, self._parts.values())) and not self._has_clients() and time.monotonic() < deadline:
            time.sleep(POLL_S)
        if self._started and not any(is_running(self._parts[name]) for name in self._started_parts):
            self._started.wait()
        elif self._started:
            self._started.returncode = 0  # other clients keep it running, so Popen mustn't warn
        os.close(self._descriptor)

    def _wait_until(self, is_done: Callable[[], bool], timeout_s: float, every_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not is_done():
            failed = self._started is not None and (self._started.poll() or 0) > 0
            if failed or time.monotonic() > deadline:
                last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise FarmError(f"the private farm didn't start: {last_words or 'it gave no answer'} (see {self._log})")
            self.start_if_absent()
            time.sleep(every_s)

    @property
    def _log(self) -> Path:
        return self._parts[next(iter(self._started_parts), TRACKER)] / LOG

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(socket_path(self._descriptor)) == 0

    def _has_clients(self) -> bool:
        with (self.folder / CLIENTS_LOCK).open() as lock:
            return _try_lock(lock, fcntl.LOCK_SH) and not _try_lock(lock, fcntl.LOCK_EX)


def _group_for(environment: dict[str, str]) -> str:
    """Name all that workers take over from the client that starts them."""
    allowed = environment.get("KFARM_ALLOW_ENV", "").split(":")
    names = (it for it in environment if READ_BY_TOOLS.fullmatch(it) or READ_BY_WORKERS.fullmatch(it) or it in allowed)
    setting = sys.prefix, sorted(os.sched_getaffinity(0)), [(name, environment[name]) for name in sorted(names)]
    return hashlib.sha256(ascii(setting).encode()).hexdigest()[:16]


def _farm_environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name != "KFARM_TOKEN"}
    for name in ("KFARM_HOME", "KFARM_LOCK_DIR", "KFARM_ALLOW_READ", "KFARM_ALLOW_WRITE", "KFARM_TOKEN_FILE"):
        if paths := [path for path in environment.get(name, "").split(":") if path]:
            # Relative paths would break, since the farm runs in another working directory.
            environment[name] = ":".join(str(Path(path).expanduser().absolute()) for path in paths)
    if offered := [
        each.strip().partition("=") for each in environment.get("KFARM_PYTHON", "").split(",") if each.strip()
    ]:
        placed = (
            name + sign + (str(Path(path).expanduser().absolute()) if "/" in path else path)
            for name, sign, path in offered
        )
        environment["KFARM_PYTHON"] = ",".join(placed)
    return environment
