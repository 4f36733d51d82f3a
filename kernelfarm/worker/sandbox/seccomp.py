"""The system calls that users' code may not make, as a filter that libseccomp compiles."""

import contextlib
import ctypes
import errno
import functools
import os
import socket
from typing import Any

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_NOT_EQUAL, _MASKED_EQUAL = 1, 7
_KEEP_SPECULATION, _OPTIMISE, _AS_TREE = 7, 8, 2
_CLONE_NEWUSER, _SOCKET_TYPE_MASK = 0x10000000, 0xF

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
# fchmodat2, setxattrat and removexattrat, which have these numbers everywhere and which older libraries can't name.
_REFUSED_BY_NUMBER = {452: 0, 463: errno.EPERM, 466: errno.EPERM}
# In each, a first argument of 0 means the caller.
_ONLY_ON_ITSELF = "prlimit64 setpriority sched_setscheduler sched_setparam sched_setattr migrate_pages move_pages"
_SIGNALLING = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"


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


def restrict(*, signals_too: bool) -> None:
    """With `signals_too`, this process and those that it starts can signal only this one."""
    library = _library()
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(_ALLOW)))
    # Older kernels slow every store of a filtered process down unless told not to, which would change timings.
    library.seccomp_attr_set(context, _KEEP_SPECULATION, 1)
    library.seccomp_attr_set(context, _OPTIMISE, _AS_TREE)

    def refuse(call: str | int, error: int, *when: _Comparison) -> None:
        number = library.seccomp_syscall_resolve_name(call.encode()) if isinstance(call, str) else call
        if number >= 0:  # or this architecture has no such call
            _check(
                library.seccomp_rule_add_array(
                    context, _ERRNO | error, number, len(when), (_Comparison * len(when))(*when)
                )
            )

    for error, calls in _REFUSED.items():
        for call in calls.split():
            refuse(call, error)
    for number, error in _REFUSED_BY_NUMBER.items():
        refuse(number, error)
    for call in ("socket", "socketpair"):
        refuse(call, errno.EACCES, _Comparison(0, _NOT_EQUAL, socket.AF_UNIX))
        # A datagram needs no connect. For a Unix socket, "raw" is another name for that.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            refuse(call, errno.EACCES, _Comparison(1, _MASKED_EQUAL, _SOCKET_TYPE_MASK, kind))
    refuse("clone", errno.EPERM, _Comparison(0, _MASKED_EQUAL, _CLONE_NEWUSER, _CLONE_NEWUSER))
    for call in _ONLY_ON_ITSELF.split():
        refuse(call, errno.EPERM, _Comparison(0, _NOT_EQUAL, 0))
    refuse("setpriority", errno.EPERM, _Comparison(1, _NOT_EQUAL, 0))
    # Before its third version, Landlock lets a file that is opened for reading be emptied.
    for call, flags in (("open", 1), ("openat", 2)):
        for not_for_writing in (os.O_RDONLY, os.O_ACCMODE):
            emptying = _Comparison(flags, _MASKED_EQUAL, os.O_ACCMODE | os.O_TRUNC, not_for_writing | os.O_TRUNC)
            refuse(call, errno.EACCES, emptying)
    for call in _SIGNALLING.split() if signals_too else ():
        refuse(call, errno.EPERM, _Comparison(0, _NOT_EQUAL, os.getpid()))
    _check(library.seccomp_load(context))
    library.seccomp_release(context)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"seccomp failed: {os.strerror(-result)}")
