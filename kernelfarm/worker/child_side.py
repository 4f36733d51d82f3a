"""A child's end of its channel: it hosts one object, and answers calls to that object's methods.

Calls arrive pickled. Answers never are, since user code has run in the process that sends them.
"""

import dataclasses
import importlib
import json
import os
import pickle
import socket
import struct
import threading
import traceback
from collections.abc import Callable
from enum import IntEnum

from kernelfarm.model.result import TaskFailedError
from kernelfarm.model.tasks import Outcome
from kernelfarm.transport import wire
from kernelfarm.worker.sandbox.policy import Quarters

CALL_HEADER = struct.Struct("<I")
# The kind of answer, whether the child has left processes or threads running, and the answer's length.
ANSWER_HEADER = struct.Struct("<B?I")


class Answer(IntEnum):
    JSON = 1
    MESSAGE = 2
    FAILURE = 3
    EXCEPTION = 4


def serve(channel: socket.socket, shared: tuple[int, ...], confine: Callable[[Quarters], None]) -> None:
    """The first message names a class, and has the quarters and its arguments. Each later one is a call."""
    pid = os.getpid()
    calls = channel.makefile("rb")
    constructor, hosted = None, None
    while header := calls.read(CALL_HEADER.size):
        name, arguments = pickle.loads(calls.read(*CALL_HEADER.unpack(header)))
        if constructor is None:
            confine(arguments[0])
            constructor = name, arguments[1:]
            continue
        try:
            if hosted is None:
                module, _, class_name = constructor[0].partition(":")
                hosted = getattr(importlib.import_module(module), class_name)(*constructor[1], *shared)
            kind, body = _encode(getattr(hosted, name)(*arguments))
        except TaskFailedError as failure:
            message = failure.message.encode(errors="replace").decode()
            kind, body = Answer.FAILURE, wire.to_bytes(Outcome(status=failure.status, message=message))
        except Exception as error:
            traceback.print_exc()
            kind, body = Answer.EXCEPTION, f"{type(error).__name__}: {error}".encode(errors="replace")
        if os.getpid() != pid:  # user code forked, and this is the copy
            return
        channel.sendall(ANSWER_HEADER.pack(kind, has_children() or threading.active_count() > 1, len(body)) + body)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _encode(value: object) -> tuple[Answer, bytes]:
    if dataclasses.is_dataclass(value):
        return Answer.MESSAGE, wire.to_bytes(value)
    return Answer.JSON, json.dumps(value).encode()
