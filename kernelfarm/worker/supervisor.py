"""A child that runs other programs in the sandbox: a user's command, or a tool that starts a runner.

It stays outside the sandbox itself, runs nothing of a user's, and answers for the system calls that the sandbox can't
judge alone. It ends as its first program did, and the fork server then kills whatever is left.
"""

import contextlib
import os
import select
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from kernelfarm.worker.sandbox.broker import Broker
from kernelfarm.worker.sandbox.confinement import Confinement
from kernelfarm.worker.sandbox.policy import Allowances, SandboxFolders

# As a shell has them.
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
_REAP_EVERY_MS = 1000


@dataclass(frozen=True)
class Supervised:
    """If the child hosts an object, the command that does so is added to `argv`, which may be empty."""

    argv: tuple[str, ...]
    # Set for it, or with None removed.
    variables: dict[str, str | None] = field(default_factory=dict)
    # Below the child's own folder: where it starts.
    folder: str = "."
    # Each is run after it has ended, by the name of the file that gets what it prints.
    afterwards: dict[str, tuple[str, ...]] = field(default_factory=dict)
    allowances: Allowances = field(default_factory=Allowances)


def supervise(
    program: Supervised, confinement: Confinement, folders: SandboxFolders, descriptors: Mapping[int, int]
) -> NoReturn:
    """`descriptors` gives, for each number that the program is to have open, this process's own."""
    allowances = confinement.prepare_to_supervise(program.allowances)

    def run(argv: Sequence[str], given: Mapping[int, int], output: str = "") -> int:
        ours, theirs = socket.socketpair()
        if (pid := os.fork()) == 0:
            try:
                listener = confinement.enter(folders, allowances)
                socket.send_fds(theirs, [b"."], [] if listener is None else [listener])
                # It is opened in the sandbox, since the first program may have left a link there.
                printed = {1: os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)} if output else {}
                _become(argv, program, {**given, **printed})
            except BaseException as error:
                print(f"kfarm: {argv[0]} can't be started: {error}", file=sys.stderr, flush=True)
            os._exit(_NOT_EXECUTABLE)
        theirs.close()
        with ours:
            listeners = socket.recv_fds(ours, 1, 1)[1]
        return _wait(pid, [Broker(each, folders, allowances) for each in listeners])

    code = run(program.argv, descriptors)
    for output, argv in program.afterwards.items():
        run(argv, {}, output)
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _become(argv: Sequence[str], program: Supervised, descriptors: Mapping[int, int]) -> NoReturn:
    for number, own in descriptors.items():
        os.set_inheritable(os.dup2(own, number), True)
    start = 3
    for kept in (*sorted(each for each in descriptors if each >= start), os.sysconf("SC_OPEN_MAX")):
        if start < kept:
            os.closerange(start, kept)
        start = kept + 1
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores the last two, which exec would keep
        signal.signal(number, signal.SIG_DFL)
    os.chdir(program.folder)
    variables = {name: value for name, value in (os.environ | program.variables).items() if value is not None}
    try:
        os.execvpe(argv[0], list(argv), variables)
    except FileNotFoundError:
        hint = ". For a line of shell, use sh -c" if " " in argv[0] else ""
        print(f"kfarm: {argv[0]}: there is no such command on the device's host{hint}", file=sys.stderr, flush=True)
        os._exit(_NOT_FOUND)


def _wait(pid: int, brokers: Sequence[Broker]) -> int:
    """Return its exit code. Orphans are reaped on the way, or they would count against the limit on processes."""
    watched, handle, by_listener = select.poll(), os.pidfd_open(pid), {each.listener: each for each in brokers}
    for descriptor in (handle, *by_listener):
        watched.register(descriptor, select.POLLIN)
    while True:
        for descriptor, events in watched.poll(_REAP_EVERY_MS):
            if descriptor in by_listener and events & select.POLLIN:
                by_listener[descriptor].answer()
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                return os.waitstatus_to_exitcode(ended[1])
