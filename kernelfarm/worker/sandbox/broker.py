"""Answers the system calls that ordinary programs need, and that are safe only on what is their own.

A filter sees a call's numbers, and not the path or the address that they point to. So it passes these calls to the
supervisor: see seccomp_unotify(2). What has been read from the caller's memory could be changed by another of its
threads. So the broker makes such a call itself, and lets one go on only where Landlock still judges it.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import socket
import stat
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelfarm.worker.sandbox import seccomp
from kernelfarm.worker.sandbox.policy import Allowances, SandboxFolders
from kernelfarm.worker.sandbox.watchdog import family

# The id, the thread, flags, the call's number, the architecture, the instruction's address, and six arguments.
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE, _ADDITION, _CREDENTIALS = struct.Struct("=QqiI"), struct.Struct("=QIIII"), struct.Struct("=iII")
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE, _AT_NUMBER, _AS_RESULT = 1, 1, 2
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_BYTES, _ADDRESS_BYTES, _TIMES_BYTES = 4096, 128, 32
_IN_PROC = re.compile(rb"/proc/(self|thread-self|\d+)((?:/task/\d+)?(?:/(?!mem\b)\w+)?)/?")
# A listener that accepts nothing must not hold up every other call. Each is a timeval, and 0 means for ever.
_ONE_SECOND, _FOR_EVER = struct.pack("ll", 1, 0), struct.pack("ll", 0, 0)

_libc = ctypes.CDLL(None, use_errno=True)


class _Call:
    """One system call, which waits until it has been given an answer."""

    def __init__(self, listener: int) -> None:
        fcntl.ioctl(listener, _RECEIVE, received := bytearray(_NOTIFICATION.size))
        self._listener = listener
        self._id, self.thread, _, self.number, _, _, *self.arguments = _NOTIFICATION.unpack(received)

    def read(self, address: int, length: int) -> bytes:
        with Path(f"/proc/{self.thread}/mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), length, address)

    def read_path(self, address: int) -> bytes:
        return self.read(address, _PATH_BYTES).partition(b"\0")[0]

    def end(self, error: int = 0) -> None:
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, 0, -error, 0))

    def go_on(self) -> None:
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, 0, 0, _CONTINUE))

    def give(self, descriptor: int, flags: int, in_place_of: int | None = None) -> None:
        """Without `in_place_of`, the caller's new descriptor is the call's result."""
        how = _AS_RESULT if in_place_of is None else _AT_NUMBER
        added = _ADDITION.pack(self._id, how, descriptor, in_place_of or 0, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, added)


class Broker:
    def __init__(self, listener: int, folders: SandboxFolders, allowances: Allowances) -> None:
        self.listener, self._allowances = listener, allowances
        self._own_folders = [Path(each).resolve() for each in (folders.home, folders.cache)]
        handlers: dict[str, Callable[..., None]] = {
            "open": lambda call, *rest: self._open(call, _AT_FDCWD, *rest),
            "openat": self._open,
            "chmod": lambda call, *rest: self._change_mode(call, _AT_FDCWD, *rest),
            "fchmod": lambda call, descriptor, *rest: self._change_mode(call, descriptor, 0, *rest),
            "fchmodat": self._change_mode,
            "utimensat": self._change_times,
            "connect": self._connect,
            **dict.fromkeys(seccomp.SIGNALLING, _signal),
        }
        self._handlers = {seccomp.number_of(name): handlers[name] for name in seccomp.BROKERED}

    def answer(self) -> None:
        with contextlib.suppress(OSError):  # the caller has been interrupted or killed
            call = _Call(self.listener)
            try:
                self._handlers[call.number](call, *call.arguments)
            except OSError as error:
                call.end(error.errno or errno.EIO)
            except (ValueError, OverflowError, IndexError, struct.error):
                call.end(errno.EINVAL)

    def _open(self, call: _Call, _folder: int, address: int, flags: int, *_: int) -> None:
        """Landlock could only allow all of /proc, which has other users' command lines, or one known process's part."""
        if flags & seccomp.EMPTYING_MASK in (os.O_RDONLY | os.O_TRUNC, seccomp.EMPTYING_MASK):
            return call.end(errno.EACCES)
        with contextlib.suppress(OSError, OverflowError):
            path = call.read_path(address)
            # A driver passes over a card that a cgroup denies it, and that is a cgroup's error.
            if os.fsdecode(path) in self._allowances.hidden_devices:
                return call.end(errno.EPERM)
            found, mode = _IN_PROC.fullmatch(path), flags & os.O_ACCMODE
            if found and (mode == os.O_RDONLY or path.endswith(b"/comm")):
                named = {b"self": _field(call.thread, "status", "Tgid"), b"thread-self": b"%d" % call.thread}
                if _is_own(process := int(named.get(found[1], found[1]))):
                    with _opened(b"/proc/%d%s" % (process, found[2]), mode | os.O_NOFOLLOW) as file:
                        return call.give(file, flags)
        return call.go_on()

    def _change_mode(self, call: _Call, folder: int, address: int, mode: int, *_: int) -> None:
        with self._own_file(call, folder, address, 0) as path:
            if path:  # the worker must still be able to read it, and to delete it
                path.chmod(mode & 0o777 | (stat.S_IRWXU if path.is_dir() else stat.S_IRUSR))
        call.end()

    def _change_times(self, call: _Call, folder: int, address: int, times: int, flags: int, *_: int) -> None:
        with self._own_file(call, folder, address, flags) as path:
            given = call.read(times, _TIMES_BYTES).ljust(_TIMES_BYTES, b"\0") if times else None
            has_failed = path and _libc.utimensat(_AT_FDCWD, bytes(path), given, 0)
        call.end(errno.EINVAL if has_failed else 0)

    @contextlib.contextmanager
    def _own_file(self, call: _Call, folder: int, address: int, flags: int) -> Iterator[Path | None]:
        """Yield a path that stays the same file, or None if the file isn't the caller's own."""
        itself, number = f"/proc/{call.thread}", ctypes.c_int(folder).value
        start = f"{itself}/cwd" if number == _AT_FDCWD else f"{itself}/fd/{number}"
        name = re.sub(r"^/proc/self(?=/)", itself, os.fsdecode(call.read_path(address))) if address else ""
        follows = os.O_NOFOLLOW if name and flags & _AT_SYMLINK_NOFOLLOW else 0
        with _opened(Path(start, name), os.O_PATH | follows) as file:
            pinned = Path(f"/proc/self/fd/{file}")
            is_own = any(map(pinned.readlink().is_relative_to, self._own_folders))
            yield pinned if is_own and not stat.S_ISLNK(os.fstat(file).st_mode) else None

    def _connect(self, call: _Call, descriptor: int, at: int, length: int, *_: int) -> None:
        """The caller's socket is replaced with a connected one, if the other end is one of its own processes."""
        number, address = ctypes.c_int(descriptor).value, call.read(at, min(length, _ADDRESS_BYTES))
        (family,), name = struct.unpack_from("=H", address), address[2:]
        is_loopback = family in (socket.AF_INET, socket.AF_INET6) and self._allowances.has_namespaces
        if not (is_loopback or family == socket.AF_UNIX):
            raise PermissionError(errno.EACCES, "it has no network")
        with contextlib.ExitStack() as held:
            if family == socket.AF_UNIX and not name.startswith(b"\0"):
                if not (path := held.enter_context(self._own_file(call, _AT_FDCWD, at + 2, 0))):
                    raise FileNotFoundError(errno.ENOENT, "it is outside the sandbox")
                address = address[:2] + bytes(path)
            made = held.enter_context(socket.socket(family))
            made.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _ONE_SECOND)
            if _libc.connect(made.fileno(), address, len(address)):
                raise OSError(ctypes.get_errno(), "it can't connect")
            if is_loopback:
                made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            elif not _is_own(_peer_of(made)):
                raise ConnectionRefusedError(errno.ECONNREFUSED, "it is outside the sandbox")
            made.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _FOR_EVER)
            flags = int(_field(call.thread, f"fdinfo/{number}", "flags"), 8)
            made.setblocking(not flags & os.O_NONBLOCK)
            call.give(made.fileno(), flags, in_place_of=number)
        call.end()


def _peer_of(connected: socket.socket) -> int:
    return int(_CREDENTIALS.unpack(connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[0])


def _signal(call: _Call, target: int, *_: int) -> None:
    """A number in a register can't be changed behind the broker's back. 0 stands for the caller's own group."""
    process = ctypes.c_int(target).value
    if process == 0 or (_is_own(process) if process > 0 else _is_own_group(-process)):
        call.go_on()
    else:
        call.end(errno.EPERM if process > 0 else errno.ESRCH)


def _is_own(process: int) -> bool:
    """The supervisor adopts every orphan, so it is an ancestor of all that is in the sandbox."""
    try:
        while process > 1:
            if (process := int(_field(process, "status", "PPid"))) == os.getpid():
                return True
    except FileNotFoundError:
        raise ProcessLookupError(errno.ESRCH, "it has ended") from None
    return False


def _is_own_group(group: int) -> bool:
    """A group is within one session, and no process outside the sandbox is in any of the supervisor's."""
    for process in family(os.getpid())[0]:
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(process) == group:
                return True
    return False


def _field(process: int, file: str, name: str) -> bytes:
    return Path(f"/proc/{process}/{file}").read_bytes().partition(b"\n%s:" % name.encode())[2].split()[0]


@contextlib.contextmanager
def _opened(path: Path | bytes, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
