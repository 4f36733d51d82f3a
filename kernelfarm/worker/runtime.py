"""What every child runs: it hosts one object, and answers calls to that object's methods.

It needs only the standard library and speaks plain data, so it can run in an interpreter that has no kernelfarm.
Calls arrive pickled. Answers are JSON, since user code has run in the process that sends them.
"""

import io
import json
import os
import pickle
import socket
import struct
import threading
import traceback
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NoReturn

# A child's first bytes are its process id.
PROCESS_ID = CALL_HEADER = struct.Struct("<I")
# The kind of answer, whether the child has left processes or threads running, and the answer's length.
ANSWER_HEADER = struct.Struct("<B?I")

# A child that runs a user's Python keeps this in its own folder: where the sources are, and then its stack at a crash
# or at SIGUSR1.
STACK_FILE = "stack.txt"

Host = Callable[[str, list[Any]], object]


class Answer(IntEnum):
    RETURNED = 1
    # The host raised a ReportedError.
    REPORTED = 2
    RAISED = 3


class ReportedError(Exception):
    """A failure that the caller expects. Its one argument is plain data."""


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def serve(channel: socket.socket, start: Callable[[str, list[Any]], Host]) -> None:
    """The first message goes to `start`, which returns the host. Each later one is a method's name and arguments."""
    pid, calls, host = os.getpid(), channel.makefile("rb"), None
    channel.sendall(PROCESS_ID.pack(pid))
    while header := calls.read(CALL_HEADER.size):
        name, arguments = _PlainUnpickler(io.BytesIO(calls.read(*CALL_HEADER.unpack(header)))).load()
        if host is None:
            host = start(name, arguments)
            continue
        try:
            kind, body = Answer.RETURNED, json.dumps(host(name, arguments))
        except ReportedError as error:
            kind, body = Answer.REPORTED, json.dumps(error.args[0])
        except Exception as error:
            traceback.print_exc()
            kind, body = Answer.RAISED, json.dumps([type(error).__name__, str(error)])
        if os.getpid() != pid:  # user code forked, and this is the copy
            return
        is_crowded = has_children() or threading.active_count() > 1
        channel.sendall(ANSWER_HEADER.pack(kind, is_crowded, len(body)) + body.encode())


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
