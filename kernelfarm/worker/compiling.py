"""What every compiler gets and gives. This runs in a child process."""

import codecs
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from kernelfarm.model.job import File, macro_text
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.target import Target
from kernelfarm.model.tasks import BuildRequest

MAX_LOG_CHARACTERS = 8000


@dataclass(frozen=True)
class Compilation:
    """One build. The sources are in `folder`, under the paths that the user gave them."""

    request: BuildRequest
    folder: Path
    output: Path
    # Has the sources' blobs, by digest.
    given: Path

    @staticmethod
    def inside(place: Path, request: BuildRequest, given: Path) -> "Compilation":
        # The manifest's folder sits deep enough that paths with ../ stay inside the place.
        paths = (*(file.path for file in request.source.files), *request.source.include_dirs)
        depth = max((path.split("/").count("..") for path in paths), default=0)
        return Compilation(request, place.joinpath("in", *["_"] * depth), place / "out", given)

    def lay_out(self) -> None:
        self.folder.mkdir(parents=True)
        self.output.mkdir()
        for folder in self.request.source.include_dirs:  # a header may be reached through one, as "../x.h"
            (self.folder / folder).mkdir(parents=True, exist_ok=True)
        for file in self.request.source.files:
            (self.folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.given / file.digest, self.folder / file.path)

    @property
    def target(self) -> Target:
        return Target.parse(self.request.target)

    @property
    def path(self) -> str:
        return self.request.source.path

    @property
    def macros(self) -> dict[str, str]:
        return {name: macro_text(value) for name, value in (self.target.macros | self.request.defines).items()}

    def read(self) -> bytes:
        return (self.folder / self.path).read_bytes()

    def read_code(self) -> bytes:
        """Return a source that is text, without its byte-order mark."""
        return self.read().removeprefix(codecs.BOM_UTF8)

    def read_all(self) -> bytes:
        """Return the source and its headers."""
        return b"\n".join((self.folder / file.path).read_bytes() for file in self.request.source.files)

    def artifact(self, suffix: str, content: bytes) -> File:
        """Write one of the build's products. The worker fills in its digest."""
        name = Path(self.path).stem + suffix
        (self.output / name).write_bytes(content)
        return File(name, "")

    def tidy(self, log: str) -> str:
        """Return a compiler's words with the user's own paths, and cut to a readable length."""
        for folder in (f"{self.folder}/.", self.folder, self.output):
            log = log.replace(f"{folder}{os.sep}", "")
        log = log.strip()
        extra = len(log) - MAX_LOG_CHARACTERS
        return log if extra <= 0 else f"{log[:MAX_LOG_CHARACTERS]}\n... and {extra} more characters"

    def error(self, log: str) -> TaskFailedError:
        return TaskFailedError(Status.COMPILE_ERROR, self.tidy(log))
