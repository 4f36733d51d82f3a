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
    channel.sendall(PROCESS_ID.pack(os.getpid()))
    # Nothing is read ahead, since `start` may hand the channel to another program.
    if first := _next_message(lambda length: channel.recv(length, socket.MSG_WAITALL)):
        answer_calls(channel, start(*first))


def answer_calls(channel: socket.socket, host: Host) -> None:
    pid, calls = os.getpid(), channel.makefile("rb")
    while call := _next_message(calls.read):
        try:
            kind, body = Answer.RETURNED, json.dumps(host(*call))
        except ReportedError as error:
            kind, body = Answer.REPORTED, json.dumps(error.args[0])
        except Exception as error:
            traceback.print_exc()
            kind, body = Answer.RAISED, json.dumps([type(error).__name__, str(error)])
        if os.getpid() != pid:  # user code forked, and this is the copy
            return
        is_crowded = has_children() or threading.active_count() > 1
        channel.sendall(ANSWER_HEADER.pack(kind, is_crowded, len(body)) + body.encode())


def _next_message(read: Callable[[int], bytes]) -> Any:
    header = read(CALL_HEADER.size)
    return header and _PlainUnpickler(io.BytesIO(read(*CALL_HEADER.unpack(header)))).load()


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
