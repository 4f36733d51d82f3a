"""Farm.exec(): a command on a leased device, from its files to its end."""

import dataclasses
import os
import posixpath
import shlex
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kernelfarm.client import command_files
from kernelfarm.client.downloads import Downloads
from kernelfarm.client.git import revision_of
from kernelfarm.client.options import Overrides
from kernelfarm.client.run import Run
from kernelfarm.client.submission import Submitter, context_of
from kernelfarm.model.command import DEFAULT_COMMAND_TIMEOUT_S, OUTPUT_FILES, Command, Printed, matches
from kernelfarm.model.errors import FarmError, UsageError
from kernelfarm.model.job import Job, Policy
from kernelfarm.model.result import Result
from kernelfarm.model.validation import validate_job
from kernelfarm.model.wording import as_text

# Gets a stream's number, 1 or 2, and its next bytes.
OnOutput = Callable[[int, bytes], object]
_LONGEST_NAME, _PIECE_BYTES = 100, 1 << 20


class OutputFollower:
    """Hands on each byte of a command's output once, however often the tracker repeats it."""

    def __init__(self, on_output: OnOutput) -> None:
        self._on_output, self._lengths = on_output, dict.fromkeys(OUTPUT_FILES, 0)

    def add(self, piece: Printed) -> None:
        if new := piece.after(self._lengths[piece.stream]):
            self._lengths[piece.stream] += len(new)
            self._on_output(piece.stream, new)

    def complete(self, result: Result, downloads: Downloads) -> None:
        """Hand on the rest, from the result's own record of it."""
        digests = {each.path: each.digest for each in result.artifacts}
        with tempfile.TemporaryDirectory() as folder:
            for stream, name in (each for each in OUTPUT_FILES.items() if each[1] in digests):
                downloads.fetch(digests[name], path := Path(folder, name))
                with path.open("rb") as file:
                    file.seek(self._lengths[stream])
                    while data := file.read(_PIECE_BYTES):
                        self.add(Printed(stream, self._lengths[stream], data))


class StartedCommand:
    def __init__(self, run: Run, command: Command, folder: Path, sent_ns: int) -> None:
        self.run, self._command, self._folder, self._sent_ns = run, command, folder, sent_ns

    def finish(self, on_output: OnOutput, wait: Callable[[Run], object] = Run.wait) -> Result:
        """Follow it to its end, and bring its files back. Any that didn't come back as asked are among the warnings."""
        try:
            result = follow_output(self.run, on_output, wait)
        except BaseException as error:  # nobody is left to read its output, or to take its files
            try:
                self.run.cancel()
            except FarmError:
                error.add_note(f"The command may still be running. `kfarm cancel {self.run.id}` ends it.")
            raise
        if not result.command:
            return result
        files, run = result.command.files, self.run
        warnings = command_files.bring_back(self._command, files, self._folder, run._downloads, run.id, self._sent_ns)
        unmatched = (each for each in self._command.fetch if not any(matches(each, file.path) for file in files))
        warnings += [f"--fetch {pattern} matched no file." for pattern in unmatched]
        return dataclasses.replace(result, warnings=(*result.warnings, *warnings))


def follow_output(run: Run, on_output: OnOutput, wait: Callable[[Run], object]) -> Result:
    follower = OutputFollower(on_output)
    run._on_printed = follower.add
    wait(run)
    (result,) = run.results
    follower.complete(result, run._downloads)
    return result


def start_command(
    submitter: Submitter,
    argv: Sequence[str],
    folder: Path,
    send: Sequence[str | os.PathLike[str]] | None,
    fetch: Sequence[str],
    devices: int,
    env: Mapping[str, str],
    labels: Mapping[str, object] | None,
    overrides: Overrides,
) -> StartedCommand:
    if any(isinstance(each, str) for each in (argv, send, fetch)):
        raise UsageError("the command, send and fetch are each a list of strings, such as ['make', 'bench'].")
    words, variables = tuple(map(os.fspath, argv)), tuple(f"{name}={value}" for name, value in env.items())
    command = Command(words, (), tuple(map(posixpath.normpath, fetch)), devices, variables)
    job = Job(as_text(shlex.join(words))[:_LONGEST_NAME], policy=Policy(timeout_s=DEFAULT_COMMAND_TIMEOUT_S))
    job, *others = overrides.apply([dataclasses.replace(job, command=command)])
    if others:
        raise UsageError("a command runs once, so it takes one --on.")
    validate_job(job)  # before the folder is read, which may take a while
    sent_ns = time.time_ns()
    files, contents = command_files.gather(folder := folder.resolve(), send)
    command, context = dataclasses.replace(command, files=tuple(files)), context_of("exec", revision_of(folder), labels)
    run = submitter.start([dataclasses.replace(job, command=command)], contents, context, overrides.priority)
    return StartedCommand(run, command, folder, sent_ns)
