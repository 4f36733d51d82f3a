"""The system calls that users' code may not make, as a filter that libseccomp compiles."""

import contextlib
import ctypes
import errno
import functools
import itertools
import os
import socket
from typing import Any

_ALLOW, _ERRNO, _NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
_NOT_EQUAL, _EQUAL, _GREATER, _MASKED_EQUAL = 1, 4, 6, 7
_KEEP_SPECULATION, _OPTIMISE, _AS_TREE = 7, 8, 2
_CLONE_NEWUSER, _TYPE_MASK = 0x10000000, 0xF
# Before its third version, Landlock lets a file that is opened for reading be emptied.
EMPTYING_MASK = os.O_ACCMODE | os.O_TRUNC

_REFUSED = {
    # Reaching into other processes, the kernel, or another view of the files.
    errno.EPERM: "ptrace process_vm_readv process_vm_writev pidfd_getfd pidfd_send_signal process_madvise kcmp "
    "mount umount2 pivot_root chroot fsopen fsmount move_mount open_tree unshare setns open_by_handle_at "
    "bpf userfaultfd keyctl add_key request_key syslog ioprio_set "
    # Its process group is how all that a child has started is killed.
    "setsid "
    # Changes to files that Landlock doesn't cover. The ownership of a file is enough for them.
    "chown fchown lchown fchownat truncate utime utimes futimesat "
    "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr",
    # Callers fall back from these. io_uring goes around this filter, and the next two hide their flags from it.
    errno.ENOSYS: "io_uring_setup clone3 openat2 shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop "
    "semtimedop semctl mq_open mq_unlink",
    # NVIDIA's driver makes a Unix socket of its own, and looks for daemons that needn't be there.
    errno.ENOENT: "connect",
    # Linkers, caches and ninja expect these to work, and nothing depends on their effect.
    0: "chmod fchmod fchmodat utimensat setpgid",
}
_FCHMODAT2 = 452
# fchmodat2, setxattrat and removexattrat, which have these numbers everywhere and which older libraries can't name.
_REFUSED_BY_NUMBER = {_FCHMODAT2: 0, 463: errno.EPERM, 466: errno.EPERM}
# In each, a first argument of 0 means the caller.
_ONLY_ON_ITSELF = "prlimit64 setpriority sched_setscheduler sched_setparam sched_setattr migrate_pages move_pages"
SIGNALLING = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
# Under a supervisor, these go to its broker.
BROKERED = ("open", "openat", "chmod", "fchmod", "fchmodat", "utimensat", "connect", *SIGNALLING)
# timeout(1) and launchers of processes signal a group that they have made, and must not hit their own.
_ALLOWED_UNDER_SUPERVISOR = ("setsid", "setpgid")
# There these have no effect, since tar and cp give up if they fail.
_IGNORED_UNDER_SUPERVISOR = ("chown", "fchown", "lchown", "fchownat")
# cp -p and install set a mode as an access list, and fall back to chmod only on a file system that has none.
_UNSUPPORTED_UNDER_SUPERVISOR = ("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr")


class _Comparison(ctypes.Structure):
    _fields_ = (("argument", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


@functools.cache
def _library() -> Any:
    with contextlib.suppress(OSError):
        library = ctypes.CDLL("libseccomp.so.2")
        library.seccomp_init.restype = ctypes.c_void_p
        return library
    return None


def is_available() -> bool:
    # Level 2 means that the kernel has the seccomp call itself.
    return _library() is not None and _library().seccomp_api_get() >= 2


def number_of(call: str) -> int:
    """It is negative if this architecture has no such call."""
    return int(_library().seccomp_syscall_resolve_name(call.encode()))


def restrict(*, signals_too: bool, is_supervised: bool = False, has_loopback: bool = False) -> int | None:
    """With `signals_too`, this process and those that it starts can signal only this one.

    Under a supervisor, return the descriptor on which its broker is to listen.
    """
    library = _library()
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(_ALLOW)))
    # Older kernels slow every store of a filtered process down unless told not to, which would change timings.
    library.seccomp_attr_set(context, _KEEP_SPECULATION, 1)
    library.seccomp_attr_set(context, _OPTIMISE, _AS_TREE)

    def add(action: int, call: str | int, *when: _Comparison) -> None:
        if (number := number_of(call) if isinstance(call, str) else call) >= 0:
            conditions = (_Comparison * len(when))(*when)
            _check(library.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, len(when), conditions))

    def refuse(call: str | int, error: int, *when: _Comparison) -> None:
        add(_ERRNO | error, call, *when)

    actions: dict[str | int, int] = {call: _ERRNO | error for error, own in _REFUSED.items() for call in own.split()}
    actions |= {number: _ERRNO | error for number, error in _REFUSED_BY_NUMBER.items()}
    if is_supervised:
        actions.update(dict.fromkeys(BROKERED, _NOTIFY))
        actions.update(dict.fromkeys(_IGNORED_UNDER_SUPERVISOR, _ERRNO))
        actions.update(dict.fromkeys(_UNSUPPORTED_UNDER_SUPERVISOR, _ERRNO | errno.EOPNOTSUPP))
        actions = {call: action for call, action in actions.items() if call not in _ALLOWED_UNDER_SUPERVISOR}
        actions[_FCHMODAT2] = _ERRNO | errno.ENOSYS
    for call, action in actions.items():
        add(action, call)
    families = {socket.AF_UNIX, *((socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK) if has_loopback else ())}
    for call in ("socket", "socketpair"):
        refuse(call, errno.EACCES, _Comparison(0, _GREATER, max(families)))
        for family in set(range(max(families))) - families:
            refuse(call, errno.EACCES, _Comparison(0, _EQUAL, family))
        # A datagram needs no connect. For a Unix socket, "raw" is another name for that.
        for family, kind in itertools.product(families - {socket.AF_NETLINK}, (socket.SOCK_DGRAM, socket.SOCK_RAW)):
            refuse(call, errno.EACCES, _Comparison(0, _EQUAL, family), _Comparison(1, _MASKED_EQUAL, _TYPE_MASK, kind))
    refuse("clone", errno.EPERM, _Comparison(0, _MASKED_EQUAL, _CLONE_NEWUSER, _CLONE_NEWUSER))
    for call in _ONLY_ON_ITSELF.split():
        refuse(call, errno.EPERM, _Comparison(0, _NOT_EQUAL, 0))
    refuse("setpriority", errno.EPERM, _Comparison(1, _NOT_EQUAL, 0))
    if not is_supervised:  # otherwise the broker sees to these
        for call, flags in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):
                refuse(call, errno.EACCES, _Comparison(flags, _MASKED_EQUAL, EMPTYING_MASK, mode | os.O_TRUNC))
        for call in SIGNALLING if signals_too else ():
            refuse(call, errno.EPERM, _Comparison(0, _NOT_EQUAL, os.getpid()))
    _check(library.seccomp_load(context))
    listener: int | None = library.seccomp_notify_fd(context) if is_supervised else None
    library.seccomp_release(context)
    return listener


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"seccomp failed: {os.strerror(-result)}")
