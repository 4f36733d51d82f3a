"""Landlock, through which a process gives up all files but some. See the kernel's userspace-api/landlock.rst."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH = 1, 1

_EXECUTE, _WRITE_FILE, _READ_FILE, LIST = (1 << bit for bit in range(4))
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
READ = _EXECUTE | _READ_FILE | LIST
USE = READ | _WRITE_FILE | _TRUNCATE | _IOCTL_DEV
OWN = (1 << 16) - 1 & ~(_MAKE_CHAR | _MAKE_BLOCK)
# How many kinds of access to files each version knows; later ones know at least the last number.
_KINDS_BY_VERSION = {2: 14, 3: 15, 4: 15}
# The first version forbids every move between folders, which PoCL needs.
USABLE_SINCE = 2
_TCP, _TCP_SINCE = 0b11, 4
# Abstract Unix sockets, and signals.
_SCOPES, SCOPES_SINCE = 0b11, 6

_libc = ctypes.CDLL(None, use_errno=True)


def version() -> int:
    """Return 0 if the kernel has no Landlock, or has it switched off."""
    return max(int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)), 0)


def restrict(rules: Iterable[tuple[str, int]], *, allows_tcp: bool = False) -> None:
    """Leave this thread, and all that it starts, only these rights below these paths. Missing ones are passed over."""
    known = version()
    handled = (1 << _KINDS_BY_VERSION.get(known, 16)) - 1
    network = _TCP if known >= _TCP_SINCE and not allows_tcp else 0
    attributes = struct.pack("QQQ", handled, network, _SCOPES * (known >= SCOPES_SINCE))
    ruleset = _call(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    for path, rights in rules:
        try:
            place = os.open(path, os.O_PATH)
        except OSError:
            continue
        fitting = handled if stat.S_ISDIR(os.fstat(place).st_mode) else handled & USE & ~LIST
        if rights & fitting:
            _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights & fitting, place), 0)
        # A rule is tied to an inode, and /proc makes a new one once nothing holds the old.
        if not path.startswith("/proc/"):
            os.close(place)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _call(number: int, *arguments: object) -> int:
    if (result := int(_libc.syscall(number, *arguments))) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock failed: {os.strerror(ctypes.get_errno())}")
    return result
