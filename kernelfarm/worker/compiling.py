"""What every compiler gets and gives. This runs in a child process."""

import contextlib
import functools
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelfarm.model.causes import Code
from kernelfarm.model.flags import Flags
from kernelfarm.model.job import File, macro_text
from kernelfarm.model.languages import ENTRY_POINTER, PREPROCESSED, language_of
from kernelfarm.model.preprocessor import absolute_includes, without_comments
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.target import Target
from kernelfarm.model.tasks import BuildRequest
from kernelfarm.worker.dependencies import UNREADABLE, Dependencies

MAX_LOG_CHARACTERS = 8000
# Where a build's products go, within its place.
OUTPUT = "out"
_CUT = "more characters"
# How GCC and clang say that a header was included through a shim, or from the main file of a GPU build.
_OWN_FILE = r"\S*(?:kf_main|kf_shims|comgr)\S*"
_OWN_INCLUDES = re.compile(
    rf"^In file included from {_OWN_FILE}(?<!,)\n|(?<=^In file included from ){_OWN_FILE},\n +from "
    rf"|,\n +from {_OWN_FILE}(?=[:,]\n)",
    re.MULTILINE,
)
# A compiler's quotation of the line that takes an entry's address, with the carets below it.
_QUOTED_POINTER = re.compile(rf"^.*\b{ENTRY_POINTER}\d+ = .*\n[ |]*[~^][ ~^]*\n", re.MULTILINE)
# A linker's name for an object from unit_path(). GNU ld follows it with the source's own name.
_UNIT = re.compile(r"[^\s'\"`]*kf_unit(\d+)(?:\.\w+)+(:(?:\./)+)?")


@dataclass(frozen=True)
class Compilation:
    """One build. The sources are in `folder`, under the paths that the user gave them."""

    request: BuildRequest
    folder: Path
    output: Path
    # The folder that has the sources' blobs, named by digest.
    given: Path
    dependencies: Dependencies
    # Whether defines are kept out of system headers.
    hides_defines: bool = True

    @staticmethod
    def inside(place: Path, request: BuildRequest, given: Path) -> "Compilation":
        # The manifest's folder sits deep enough that paths with ../ stay inside the place.
        paths = (*(file.path for file in request.source.files), *_own_folders(request))
        depth = max((path.split("/").count("..") for path in paths), default=0)
        return Compilation(request, place.joinpath("in", *["_"] * depth), place / OUTPUT, given, Dependencies(place))

    def lay_out(self) -> None:
        self.folder.mkdir(parents=True)
        self.output.mkdir()
        for folder in _own_folders(self.request):  # a header may be reached through one, as "../x.h"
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

    @functools.cached_property
    def macros(self) -> dict[str, str]:
        every = self.target.macros | self.request.defines
        return {name: macro_text(value) for name, value in every.items() if name not in self._template_arguments}

    def spell(self, entry: str) -> str:
        """Return an entry as the compiler is to read it."""
        return re.sub(r"\w+", lambda word: self._template_arguments.get(word[0], word[0]), entry)

    @functools.cached_property
    def _template_arguments(self) -> dict[str, str]:
        """With the entry k<T>, a define T is no macro if k is `template <class T>`, since it would break that line."""
        found, defines = {}, self.request.defines
        entries = [entry for entry in self.request.entries if "<" in entry]
        code = without_comments(self.read_all()) if entries and defines else ""
        for entry in entries:
            for template in re.findall(r"(\w+)\s*<", entry):
                heads = re.findall(rf"\btemplate\s*<([^;{{}}]*)>[^;{{}}]*\b{template}\b", code)
                declared = re.findall(r"[\w>]\s+(\w+)\s*(?=[,=>])", ">".join([*heads, ""]))
                for name in defines.keys() & declared & set(re.findall(r"\w+", entry)):
                    found[name] = macro_text(defines[name])
        return found

    @functools.cached_property
    def flags(self) -> Flags:
        source = self.request.source
        # NVIDIA's tools need the lines, and those change no code. C's compilers differ, so system_c sees to them.
        return Flags.parse([*source.flags, *(["-lineinfo"] if source.instrument and source.language == "cuda" else [])])

    @property
    def host_paths(self) -> list[str]:
        """The builder's own files and folders that the source, its flags or CPATH name."""
        included = absolute_includes(self.read_all()) if self.request.source.language in PREPROCESSED else []
        named = (*self.flags.paths, *included, *os.environ.get("CPATH", "").split(":"))
        return list(dict.fromkeys(posixpath.normpath(path) for path in named if posixpath.isabs(path)))

    @property
    def units(self) -> list[str]:
        """The paths of the files to compile. Objects and archives are only linked."""
        return [self.path, *filter(language_of, self.request.source.linked)]

    def unit_path(self, number: int, suffix: str) -> Path:
        """Return where to put one unit's object for a linker. tidy() turns that path back into the source's."""
        return self.output / f"kf_unit{number}{suffix}"

    def read(self, path: str | None = None) -> bytes:
        return (self.folder / (path or self.path)).read_bytes()

    @contextlib.contextmanager
    def appending(self, path: str, text: str) -> Iterator[None]:
        """Add lines to the end of a source for a while. Messages still name the user's own file and lines."""
        original = self.read(path)
        (self.folder / path).write_bytes(original + text.encode())
        try:
            yield
        finally:
            (self.folder / path).write_bytes(original)

    def read_all(self) -> bytes:
        """Return the source and its headers."""
        return b"\n".join((self.folder / file.path).read_bytes() for file in self.request.source.files)

    def artifact(self, suffix: str, content: bytes) -> File:
        """Write one of the build's products. The worker fills in its digest."""
        name = Path(self.path).stem + suffix
        (self.output / name).write_bytes(content)
        return File(name, "")

    def tidy(self, log: str) -> str:
        """Return a compiler's output with the user's paths and none of the builder's, cut to a readable length."""
        log = re.sub(rf"\b{ENTRY_POINTER}\d+", "entry", _QUOTED_POINTER.sub("", _OWN_INCLUDES.sub("", log)))
        log = _UNIT.sub(lambda found: "" if found[2] else dict(enumerate(self.units)).get(int(found[1]), found[0]), log)
        for folder in (f"{self.folder}/.", self.folder, self.output):
            log = log.replace(f"{folder}{os.sep}", "")
        return shorten(re.sub(r"(?m)(?:^|(?<=[ \"']))(?:\./)+", "", log))

    def error(self, log: str) -> TaskFailedError:
        code = Code.PERMISSION_DENIED if UNREADABLE in self.dependencies.files.values() else None
        return TaskFailedError(Status.COMPILE_ERROR, self.tidy(log), code)


def shorten(log: str) -> str:
    log = log.strip()
    if (extra := len(log) - MAX_LOG_CHARACTERS) <= len(_CUT) * 2:  # so that a log is cut only once
        return log
    return f"{log[:MAX_LOG_CHARACTERS]}\n... and {extra} {_CUT}"


def _own_folders(request: BuildRequest) -> list[str]:
    """Return the search folders that travel with the job."""
    named = (folder for folder in Flags.parse(request.source.flags).folders if not posixpath.isabs(folder))
    return [*request.source.include_dirs, *named]
