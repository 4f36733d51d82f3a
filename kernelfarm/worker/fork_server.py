"""The fork server's own process, which loads the heavy modules once and forks a child for each request.

A process that has loaded gRPC or a driver can't fork safely, so workers exec this one, which loads
neither. A request carries a child's sockets. Closing the child's exit socket kills it, and its exit
code comes back on the same socket, with any limit that it broke.
When the worker goes, by any means, so does every child.
"""

import contextlib
import ctypes
import dataclasses
import functools
import gc
import importlib
import json
import os
import resource
import selectors
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

from kernelfarm.worker import plain
from kernelfarm.worker.hosting import TypedHost
from kernelfarm.worker.runtime import serve
from kernelfarm.worker.sandbox.confinement import Confinement
from kernelfarm.worker.sandbox.policy import SandboxFolders, SandboxPolicy
from kernelfarm.worker.sandbox.watchdog import LOOK_EVERY_S, Watchdog, family
from kernelfarm.worker.signal_action import SignalAction
from kernelfarm.worker.supervisor import Supervised, supervise

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SA_NOCLDSTOP = 1
_MAX_DESCRIPTORS = 8


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _ignore_pauses() -> None:
    """A comparison pauses a child at every turn. SIGCHLD would wake this process during the other side's."""
    libc, action = ctypes.CDLL(None), SignalAction()
    libc.sigaction(signal.SIGCHLD, None, ctypes.byref(action))
    action.flags |= _SA_NOCLDSTOP
    libc.sigaction(signal.SIGCHLD, ctypes.byref(action), None)


class _Server:
    def __init__(self, control: socket.socket, policy: SandboxPolicy) -> None:
        self._control = control
        self._confinement, self._watchdog = Confinement(policy), Watchdog(policy)
        self._offences: dict[int, str] = {}
        self._cpus = os.sched_getaffinity(0)
        self._exit_sockets: dict[int, socket.socket] = {}
        self._selector = selectors.PollSelector()
        self._wakeups, self._waker = socket.socketpair()
        self._waker.setblocking(False)

    def run(self) -> None:
        signal.set_wakeup_fd(self._waker.fileno())
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        _ignore_pauses()
        self._selector.register(self._control, selectors.EVENT_READ)
        self._selector.register(self._wakeups, selectors.EVENT_READ)
        next_look = 0.0
        while all(self._handle(key) for key, _ in self._selector.select(LOOK_EVERY_S if self._exit_sockets else None)):
            self._reap(os.WNOHANG)
            if time.monotonic() >= next_look:
                next_look = time.monotonic() + LOOK_EVERY_S / 2
                for pid, offence in self._watchdog.find_offenders(self._exit_sockets):
                    self._offences[pid] = offence
                    _kill_family(pid)
        for pid in self._exit_sockets:
            _kill_family(pid)
        self._reap(0)

    def _handle(self, key: selectors.SelectorKey) -> bool:
        """Return whether to go on."""
        if key.fileobj is self._wakeups:
            return signal.SIGTERM not in self._wakeups.recv(4096)
        if key.fileobj is self._control:
            request, descriptors, _, _ = socket.recv_fds(self._control, 1, _MAX_DESCRIPTORS)
            if request:
                self._fork(*descriptors)
            return bool(request)
        self._selector.unregister(key.fileobj)
        _kill_family(key.data)
        return True

    def _fork(self, exit_socket: int, output: int, channel: int, *shared: int) -> None:
        parent = os.getpid()
        pid = os.fork()
        if pid == 0:
            os.close(exit_socket)
            self._become_child(parent, output, channel, shared)
        for descriptor in (output, channel, *shared):
            os.close(descriptor)
        self._exit_sockets[pid] = socket.socket(fileno=exit_socket)
        self._selector.register(self._exit_sockets[pid], selectors.EVENT_READ, pid)

    def _become_child(self, parent: int, output: int, channel: int, shared: tuple[int, ...]) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            for inherited in (self._control, self._wakeups, self._waker, *self._exit_sockets.values()):
                inherited.close()
            os.setsid()
            os.sched_setaffinity(0, self._cpus)  # no filter can stop an earlier child from changing this process's
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that it notices even a daemon that user code leaves
            os.dup2(output, 1)
            os.dup2(output, 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with contextlib.suppress(OSError):  # if memory runs out, this should die and not its worker
                Path("/proc/self/oom_score_adj").write_text("1000")
            if os.getppid() == parent:
                serve(socket.socket(fileno=channel), functools.partial(self._start_host, channel, shared))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def _start_host(self, channel: int, shared: tuple[int, ...], hosted: str, arguments: list[Any]) -> TypedHost:
        folders, program = SandboxFolders(*arguments[0]), plain.load(Supervised | None, arguments[1])
        own = [*arguments[2:], *shared]
        if program and not hosted:  # `shared` are then its standard output and standard error
            supervise(program, self._confinement, folders, dict(enumerate(shared, 1)))
        if program:
            program = dataclasses.replace(program, argv=(*program.argv, str(channel), hosted, json.dumps(own)))
            supervise(program, self._confinement, folders, {each: each for each in (channel, *shared)})
        self._confinement.enter(folders)
        return TypedHost(hosted, own)

    def _reap(self, flags: int) -> None:
        with contextlib.suppress(ChildProcessError):
            # WNOWAIT keeps the id from being reused until the rest of its group has been killed.
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | flags):
                _kill_family(ended.si_pid)
                code = os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1])
                exit_socket = self._exit_sockets.pop(ended.si_pid, None)
                self._kill_strays()
                if exit_socket:
                    with contextlib.suppress(KeyError):
                        self._selector.unregister(exit_socket)
                    with exit_socket, contextlib.suppress(OSError):
                        exit_socket.send(f"{code} {self._offences.pop(ended.si_pid, '')}".encode())

    def _kill_strays(self) -> None:
        """Kill what a child started and left behind, even if that has a session of its own."""
        killed, listing = set[int](), Path(f"/proc/self/task/{os.getpid()}/children")
        with contextlib.suppress(FileNotFoundError):
            while True:  # one may have started another just before it was killed
                strays = set(map(int, listing.read_text().split())) - self._exit_sockets.keys()
                if not (found := {pid for stray in strays for pid in family(stray)[0]} - killed):
                    return
                for pid in found:
                    _kill_family(pid)
                killed |= found


def _kill_family(pid: int) -> None:
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def _preload(modules: list[str]) -> None:
    # After a reference is computed, OpenBLAS's threads would spin on the cores that are about to be timed.
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
    for module in modules:
        with contextlib.suppress(Exception):  # a child that needs it will say so
            importlib.import_module(module)
    del os.environ["OPENBLAS_THREAD_TIMEOUT"]
    gc.freeze()


def main() -> None:
    descriptor, cpus, policy, *modules = sys.argv[1:]
    os.sched_setaffinity(0, map(int, cpus.split(",")))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _preload(modules)
    _Server(socket.socket(fileno=int(descriptor)), SandboxPolicy(**json.loads(policy))).run()
    os._exit(0)  # tearing down LLVM and NumPy would only make the worker wait


if __name__ == "__main__":
    main()
