"""A loopback and a /dev/shm of a process's own, where the host lets a user make namespaces.

Processes that work together need both, as under torch.distributed, NCCL and Python's multiprocessing.
"""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

SHARED_MEMORY = "/dev/shm"
_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
_MS_NOSUID, _MS_NODEV = 2, 4
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)


def try_to_enter(shared_bytes: int) -> bool:
    """A copy of this process tries first, since some hosts allow the first step and not the rest."""
    if (pid := os.fork()) == 0:
        try:
            _enter(shared_bytes)
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(pid, 0)[1]:
        return False
    _enter(shared_bytes)
    return True


def _enter(shared_bytes: int) -> None:
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS | _CLONE_NEWNET))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    flags = ctypes.c_ulong(_MS_NOSUID | _MS_NODEV)
    _check(_libc.mount(b"tmpfs", SHARED_MEMORY.encode(), b"tmpfs", flags, b"size=%d" % shared_bytes))
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
