"""Benchmarks as they were at a commit: its sources, under its own manifests or today's."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelfarm.client import git
from kernelfarm.client.checkouts import Copy
from kernelfarm.client.harness import Harness
from kernelfarm.manifest.benchmark import Benchmark, is_python, load, manifests_in, read_benchmark, split_entry
from kernelfarm.manifest.definition import Plan
from kernelfarm.manifest.toml import read_toml
from kernelfarm.model.errors import ManifestError, UsageError
from kernelfarm.model.flags import Flags
from kernelfarm.model.preprocessor import absolute_includes

_PATH_KEYS = ("source", "include_dirs", "libs", "file", "function")
# A header's path within flags. Made relative, it travels with the job.
_FLAGGED_PATH = re.compile(
    r"""(?:^|(?<=[\s'"]))(-I|-iquote|-isystem|-idirafter|-include|-imacros|--[\w-]*include[\w-]*=?|)(/[^\s'"]*)"""
)


@dataclass(frozen=True)
class PastBenchmark:
    benchmark: Benchmark
    copy: Copy
    # Under today's manifest: what it may borrow.
    harness: Harness | None = None

    @property
    def borrowed(self) -> list[Path]:
        return self.harness.borrowed if self.harness else []

    def vet(self, plan: Plan, title: str) -> None:
        """Refuse jobs that would time today's code in place of the commit's."""
        root = self.benchmark._definition.root
        if leak := git.tracked_among(self.copy.top, {str(root / path) for path in _paths_read(plan)}):
            raise ManifestError(
                f"{title} reads {os.path.realpath(leak)} from your working tree, and not as it was at that revision. "
                "Name it by a relative path."
            )
        for program in (program for job in plan.jobs for program in job.programs if self.borrowed):
            own = (file for launch in program.launches for file in launch.own_libs)
            files = [*(file for source in program.sources for file in source.files), *own]
            if all(Path(os.path.normpath(root / file.path)) in self.borrowed for file in files):
                raise ManifestError(f"{title} has none of that benchmark's sources, such as '{files[0].path}'.")


def benchmarks_at(copy: Copy, path: Path, title: str, *, todays_manifest: bool) -> list[PastBenchmark]:
    """`path` is a manifest or a folder of the working tree, and need no longer exist there."""
    inside = copy.place_of(path)
    assert inside
    if not todays_manifest and (own := manifests_in(inside)):
        return [PastBenchmark(read_at(copy, each), copy) for each in own]
    if not (todays := manifests_in(path)):
        raise UsageError(f"{title}: there is no such manifest at that revision ({copy.commit[:12]}), or today.")
    return [(_under_todays_python if is_python(each) else _under_todays)(copy, each) for each in todays]


def read_at(copy: Copy, manifest: Path) -> Benchmark:
    """`manifest` is in the copy."""
    if is_python(manifest):
        return load(manifest)
    return read_benchmark(manifest, _relocated(read_toml(manifest), copy, manifest.parent))


def _under_todays(copy: Copy, manifest: Path) -> PastBenchmark:
    """Its references and data are today's too."""
    inside = copy.place_of(manifest)
    assert inside
    inside.parent.mkdir(parents=True, exist_ok=True)
    table = _relocated(read_toml(manifest), copy, inside.parent)
    named = [(key, Path(os.path.normpath(manifest.parent / name))) for key, name in _named_files(table)]
    sources = [path for key, path in named if key == "source"]
    harness = Harness(copy, manifest.parent, sources, has_prepare=bool(table.get("prepare")))
    for key, path in named:
        if key in ("file", "function") or (key == "prepare" and harness.may_borrow(path)):
            harness.copy_in(path)
    harness.borrow(is_prepared=False)
    return PastBenchmark(read_benchmark(inside, table), copy, harness)


def _under_todays_python(copy: Copy, benchmark: Path) -> PastBenchmark:
    """Today's file stands for the manifest, and the modules that it imports are the commit's."""
    from kernelfarm.manifest.python_benchmark import PythonDefinition

    file, entry = split_entry(benchmark)
    todays, inside = PythonDefinition(file, entry), copy.place_of(file)
    assert inside
    if not (used := todays.modules.files_reached_by(todays.entry)):
        raise ManifestError(f"{file.name} holds the kernel itself, so today's file would time today's code.")
    beside = [Path(os.path.normpath(file.parent / each.path)) for each in todays.modules.beside]
    harness = Harness(copy, file.parent, beside, has_prepare=False)
    harness.copy_in(file)
    harness.borrow(is_prepared=False)
    if all(Path(os.path.normpath(inside.parent / path)) in harness.borrowed for path in used):
        raise ManifestError(f"{file.name}: that commit has none of the kernel's modules, such as '{used[0]}'.")
    return PastBenchmark(load(inside.with_name(benchmark.name)), copy, harness)


def _named_files(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping | list):
        for inner, item in value.items() if isinstance(value, Mapping) else ((key, each) for each in value):
            yield from _named_files(item, inner)
    elif isinstance(value, str) and key in ("source", "file", "function", "prepare") and "\0" not in value:
        yield key, value.rpartition(":")[0] if key == "function" else value


def _relocated(value: Any, copy: Copy, folder: Path, key: str = "") -> Any:
    """Return a manifest's tables with each absolute path into the repository made a relative one into the copy."""

    def moved(path: str) -> str:
        inside = copy.place_of(path) if Path(path).is_absolute() and "\0" not in path else None
        if not inside or _is_in_environment(Path(path), copy.top):
            return path
        return str(inside) if key == "prepare" else f"./{Path(os.path.relpath(inside, folder)).as_posix()}"

    if isinstance(value, Mapping):
        return {name: _relocated(item, copy, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_relocated(item, copy, folder, key) for item in value]
    if isinstance(value, str) and key == "flags":
        return _FLAGGED_PATH.sub(lambda found: found[1] + moved(found[2]), value)
    return moved(value) if isinstance(value, str) and key in (*_PATH_KEYS, "prepare") else value


def _is_in_environment(path: Path, top: Path) -> bool:
    """A virtual environment inside the checkout holds tools, and no code of the project's."""
    below = (each for each in path.parents if each != top and each.is_relative_to(top))
    return any((each / marker).exists() for each in below for marker in ("pyvenv.cfg", "conda-meta"))


def _paths_read(plan: Plan) -> set[str]:
    """Return each file and folder that the jobs name."""
    named = {file.path for job in plan.jobs for file in job.files()}
    programs = [program for job in plan.jobs for program in job.programs]
    named.update(name for program in programs for launch in program.launches for name in launch.libs)
    for source in {source for program in programs for source in program.sources}:
        named.update(source.include_dirs, Flags.parse(source.flags).paths)
        texts = (text for file in source.files if isinstance(text := plan.blobs[file.digest], bytes))
        named.update(path for text in texts for path in absolute_includes(text))
    return named
