"""A child's runtime as a program of its own, which a profiler or a sanitizer can start."""

import json
import socket
import sys

from kernelfarm.worker.hosting import TypedHost
from kernelfarm.worker.runtime import answer_calls


def main() -> None:
    channel, hosted, arguments = sys.argv[1:]
    answer_calls(socket.socket(fileno=int(channel)), TypedHost(hosted, json.loads(arguments)))


if __name__ == "__main__":
    main()
