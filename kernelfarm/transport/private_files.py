"""Files that hold secrets."""

import os
import tempfile
from pathlib import Path

from kernelfarm.model.errors import UsageError


def write_private(path: Path, content: bytes) -> None:
    """It is never readable by others, even for a moment, and is replaced whole or not at all."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path} can't be written: {error.strerror}.") from None
