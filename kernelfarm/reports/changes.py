"""What differs between the two sides of a comparison: their sources, their manifests and their machine code."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from kernelfarm.model.job import File, Job, Program, RecipeKind
from kernelfarm.model.records import Excerpt
from kernelfarm.model.result import Build, job_position, run_of_job
from kernelfarm.model.text import from_bytes
from kernelfarm.reports import assembly
from kernelfarm.reports.diffs import Diff, diff_of
from kernelfarm.reports.manifest_text import manifest_lines
from kernelfarm.reports.notes import Difference, grouped, resource_differences
from kernelfarm.reports.rows import Row

ReadJobs = Callable[[str, Sequence[int]], list[Job]]
ReadExcerpt = Callable[[str, int, int], Excerpt]
_MOST_CHANGES, _MOST_FILES, _MOST_LISTINGS, _LARGEST_BYTES = 12, 12, 3, 4 << 20


class Listing(NamedTuple):
    diff: Diff
    # How many instructions A and B have, and the mnemonics whose counts differ the most.
    counts: tuple[int, int] = (0, 0)
    mnemonics: Sequence[tuple[str, int, int]] = ()


@dataclass(frozen=True, slots=True)
class Change:
    """Of one benchmark on one model of device, by its job with the worst outcome."""

    row: Row
    resources: Sequence[Difference]
    diffs: list[Diff]
    # The files whose diffs an earlier change has, and how many more have changed.
    repeated: list[str]
    more_files: int
    listings: list[Listing]


@dataclass(frozen=True, slots=True)
class Changes:
    shown: list[Change] = field(default_factory=list)
    left_out: int = 0

    def __bool__(self) -> bool:
        return bool(self.shown)


class _UnreadableError(Exception):
    pass


def changes_in(worst_first: Sequence[Row], read_jobs: ReadJobs, read_excerpt: ReadExcerpt) -> Changes:
    changed = (row for row in worst_first if row.comparison and not row.comparison.unchanged)
    groups = grouped(changed, lambda row: [(row.result.name, row.result.provenance, row.place)])
    if not (rows := [own[0] for own in groups.values()][:_MOST_CHANGES]):
        return Changes()
    positions = sorted({job_position(row.result.job)[0] for row in rows})
    jobs = dict(zip(positions, read_jobs(run_of_job(rows[0].result.job), positions), strict=True))
    differ = _Differ(read_excerpt)
    return Changes([differ.change(row, jobs[job_position(row.result.job)[0]]) for row in rows], len(groups) - len(rows))


class _Differ:
    def __init__(self, read_excerpt: ReadExcerpt) -> None:
        self._read = functools.cache(lambda digest: read_excerpt(digest, _LARGEST_BYTES, 0))
        self._seen: set[object] = set()

    def change(self, row: Row, job: Job) -> Change:
        assert row.comparison
        backend = row.result.model and row.result.model.backend
        (a, old), (b, new) = (
            (side, next((each for each in side.programs if each.backend == backend), side.programs[0]))
            for side in job.sides
        )
        pairs = list(_changed_pairs(_files_of(a, old), _files_of(b, new)))
        fresh = [each for each in pairs if each not in self._seen]
        repeated = [_name_of(*each) for each in pairs if each in self._seen]
        self._seen.update(fresh[:_MOST_FILES])
        manifest = diff_of("the manifest, as evaluated", manifest_lines(a, old), manifest_lines(b, new))
        diffs = [*itertools.starmap(self._diff, fresh[:_MOST_FILES]), manifest]
        builds = row.comparison.a.build, row.comparison.b.build
        built = _changed_pairs(*map(_listings_of, builds)) if all(map(_listings_of, builds)) else ()
        listings = itertools.starmap(self._listing, itertools.islice(built, _MOST_LISTINGS))
        more_files = max(len(fresh) - _MOST_FILES, 0)
        return Change(
            row,
            resource_differences(row),
            list(filter(None, diffs)),
            repeated,
            more_files,
            list(filter(None, listings)),
        )

    def _diff(self, old: File | None, new: File | None) -> Diff | None:
        try:
            return diff_of(_name_of(old, new), self._text(old).splitlines(), self._text(new).splitlines())
        except _UnreadableError as error:
            return Diff(_name_of(old, new), problem=str(error))

    def _listing(self, old: File | None, new: File | None) -> Listing | None:
        name = _name_of(old, new)
        try:
            was, now = (assembly.instructions_in(name, self._text(each)) for each in (old, new))
        except _UnreadableError as error:
            return Listing(Diff(name, problem=str(error)))
        diff = diff_of(name, was, now)
        return Listing(diff, (len(was), len(now)), assembly.changed_mnemonics(was, now)) if diff else None

    def _text(self, file: File | None) -> str:
        if not file:
            return ""
        found: Excerpt = self._read(file.digest)
        if found.size_bytes is None:
            raise _UnreadableError("It differs, but the tracker has evicted one side's copy.")
        if b"\0" in found.head:
            raise _UnreadableError("It differs, and is binary.")
        if found.left_out:
            raise _UnreadableError(f"It differs, and is over the {_LARGEST_BYTES >> 20} MiB that a report compares.")
        return from_bytes(found.head)


def _files_of(job: Job, program: Program) -> list[File]:
    of_sources = (file for source in program.sources for file in source.files)
    libraries = (file for launch in program.launches for file in launch.own_libs)
    functions = (file for recipe in job.recipes if recipe.kind == RecipeKind.FUNCTION for file in recipe.files)
    return list(dict.fromkeys((*of_sources, *libraries, *functions)))


def _listings_of(build: Build | None) -> list[File]:
    return [each for each in (build.artifacts if build else ()) if each.path.endswith(assembly.SUFFIXES)]


def _changed_pairs(old: Iterable[File], new: Iterable[File]) -> Iterator[tuple[File | None, File | None]]:
    """Files pair by their paths. The rest pair in order with those of the same suffix, as old.cu does with new.cu."""
    before, after = {each.path: each for each in old}, {each.path: each for each in new}
    unpaired = [each for path, each in before.items() if path not in after]
    for path, file in after.items():
        alike = (each for each in unpaired if PurePosixPath(each.path).suffix == PurePosixPath(path).suffix)
        partner = before.get(path) or min(alike, key=lambda each: each.digest != file.digest, default=None)
        if partner in unpaired:
            unpaired.remove(partner)
        if not partner or partner.digest != file.digest:
            yield partner, file
    yield from ((each, None) for each in unpaired)


def _name_of(old: File | None, new: File | None) -> str:
    return " → ".join(dict.fromkeys(each.path for each in (old, new) if each))
