"""How any part of the tracker turns a call down."""

from grpc import StatusCode


class RefusalError(Exception):
    """The interceptor ends the call with this status code and message."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def no_such_run(run: str) -> RefusalError:
    advice = "Give at least four digits of its id." if len(run) < 4 else "`kfarm status` lists the latest."
    return RefusalError(StatusCode.NOT_FOUND, f"there is no run '{run[:80]}'. {advice}")
