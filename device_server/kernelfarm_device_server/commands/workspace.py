"""A command's copy of its user's folder."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelfarm.model.command import Command, TreeFile
from kernelfarm.model.limits import own_limits
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.wording import as_text


def lay_out(files: Sequence[TreeFile], folder: Path, blob_path: Callable[[str], Path]) -> None:
    """They are copies, since the command may change them. The tracker has checked that none is below a link."""
    folder.mkdir()
    # If the client's clock is ahead, all the times move back, so that what the command makes is the newest.
    ahead_ns = max([0, *(each.modified_ns - time.time_ns() for each in files)])
    for file in files:
        (path := folder / file.path).parent.mkdir(parents=True, exist_ok=True)
        if file.link:
            path.symlink_to(file.link)
        elif not file.digest:
            path.mkdir()
        else:
            shutil.copyfile(blob_path(file.digest), path)
            path.chmod(0o755 if file.executable else 0o644)
            os.utime(path, ns=(file.modified_ns - ahead_ns,) * 2)


def find_fetched(command: Command, folder: Path) -> dict[str, os.stat_result]:
    """Return the plain files that it asks for, by path. Call this only once all its processes have gone."""
    found = {}
    for inner, _, names in os.walk(folder) if command.fetch and not folder.is_symlink() else ():
        for path in (Path(inner, name) for name in names):
            name = path.relative_to(folder).as_posix()
            with contextlib.suppress(OSError):
                if name == as_text(name) and command.fetches(name) and stat.S_ISREG((status := path.lstat()).st_mode):
                    found[name] = status
    limits = own_limits()
    amounts = {"command_files": len(found), "command_bytes": sum(each.st_size for each in found.values())}
    for name, amount in amounts.items():
        if amount > (limit := getattr(limits, name)):
            problem = f"nothing was fetched, since that would be {amount}, and the worker's limit {name} is {limit}."
            raise TaskFailedError(Status.INVALID, f"{problem} Name less with --fetch.")
    return found
