"""How any part of the tracker turns a call down."""

from grpc import StatusCode


class RefusalError(Exception):
    """The guard ends the call with this status."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code
