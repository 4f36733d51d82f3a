"""The benchmarks that a user names, each with where it is from. A name may end in @REVISION."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelfarm.client import git
from kernelfarm.client.options import Overrides
from kernelfarm.manifest.benchmark import Benchmark, gather, is_python, split_entry, winners_file
from kernelfarm.manifest.definition import Plan
from kernelfarm.manifest.plan import Sweep, plan_each
from kernelfarm.manifest.prepare import prepare
from kernelfarm.manifest.values import require_few_enough
from kernelfarm.model.device import Device
from kernelfarm.model.errors import ManifestError, UsageError
from kernelfarm.model.job import Provenance
from kernelfarm.model.wording import as_text

if TYPE_CHECKING:
    from kernelfarm.client.checkouts import Copy
    from kernelfarm.client.revisions import PastBenchmark
    from kernelfarm.client.winners import TunedPlanning


@dataclass(frozen=True)
class AtRevision:
    path: Path
    revision: str
    # The branch to record, where the revision's own name doesn't say.
    branch: str | None = None

    def __str__(self) -> str:
        return f"{self.path}@{self.revision}"

    @property
    def place(self) -> Path:
        """The absolute path. Its last part isn't resolved, since that may have been another link then."""
        return self.path.resolve() if self.path.name in ("", "..") else self.path.parent.resolve() / self.path.name

    @property
    def top(self) -> Path:
        if (top := git.top_of(self.place)) is None:
            raise UsageError(f"{self.path} is not in a git checkout, so it has no revision '{self.revision}'.")
        return top


@dataclass(frozen=True)
class Chosen:
    benchmark: Benchmark
    provenance: Provenance
    # The checkout that the provenance's path begins at, or a copy of it.
    top: Path | None = None
    past: "PastBenchmark | None" = None


@dataclass
class Selection:
    title: str
    revision: git.Revision = field(default_factory=git.Revision)
    chosen: list[Chosen] = field(default_factory=list)
    # The folders that were named, as Provenance has paths.
    folders: list[Provenance] = field(default_factory=list)
    # What was named, as it would be on a command line.
    words: list[str] = field(default_factory=list)
    # The benchmarks that were planned with their winners.
    tuned: list[str] = field(default_factory=list)

    @property
    def benchmarks(self) -> list[Benchmark]:
        return [each.benchmark for each in self.chosen]

    @property
    def checkout(self) -> Path | None:
        """The user's own, even if the benchmarks are from a copy of it."""
        return next((each.past.copy.top if each.past else each.top for each in self.chosen if each.top), None)

    @property
    def notes(self) -> list[str]:
        pasts = [each.past for each in self.chosen if each.past and each.past.harness]
        borrowed = {path.relative_to(each.copy.folder).as_posix() for each in pasts for path in each.borrowed}
        also = f", and today's {', '.join(sorted(borrowed))}, which it lacked" if borrowed else ""
        notes = [as_text(f"{self.title} has today's manifest{also}.")] if pasts else []
        tuned = f"{', '.join(dict.fromkeys(self.tuned))}: its tuned winners were used, unlike with --untuned."
        return [*notes, tuned] if self.tuned else notes

    def tuned_planning(self, devices: Callable[[], Sequence[Device]], overrides: Overrides) -> "TunedPlanning | None":
        """Reading winners is slow to import, and most benchmarks have none."""
        if not any((path := winners_file(each._definition)) and path.exists() for each in self.benchmarks):
            return None
        from kernelfarm.client.winners import TunedPlanning

        return TunedPlanning(devices, overrides)

    def plan(self, sweep: Sweep, seed: int, tuned: "TunedPlanning | None" = None) -> Plan:
        whole, prepared = Plan(), set[object]()
        for each in self.chosen:
            with self.explaining(each):
                self.prepare(each, prepared)
                plan = tuned.plan(each.benchmark._definition, sweep, seed) if tuned else None
                self.tuned += [each.benchmark.name] if plan else []
                plan = plan or plan_each([each.benchmark], sweep, seed, prepared)
            if each.past:
                each.past.vet(plan, self.title)
            whole.jobs += (dataclasses.replace(job, provenance=each.provenance) for job in plan.jobs)
            whole.blobs |= plan.blobs
            require_few_enough(len(whole.jobs))
        self._recheck_clean(whole)
        return whole

    def _recheck_clean(self, plan: Plan) -> None:
        """Git's status is cached, and a program may have edited a file since. Its timing is then not the commit's."""
        paths = (each.benchmark._definition.path for each in self.chosen if each.top and not each.past)
        manifests = [split_entry(path)[0] for path in paths if path]
        if manifests and self.revision.commit and not self.revision.dirty:
            with contextlib.suppress(FileNotFoundError):  # a Benchmark may outlive its manifest
                contents = frozenset((*plan.blobs, *(each.stat().st_mtime_ns for each in manifests)))
                self.revision = self.revision._replace(dirty=git.revision_of(manifests[0].parent, contents).dirty)

    def prepare(self, chosen: Chosen, prepared: set[object]) -> None:
        prepare(chosen.benchmark._definition, prepared)
        if chosen.past and chosen.past.harness and chosen.benchmark._definition.prepare:
            chosen.past.harness.borrow(is_prepared=True)

    @contextlib.contextmanager
    def explaining(self, chosen: Chosen) -> Iterator[None]:
        with _explaining(chosen.past.copy, self.title) if chosen.past else contextlib.nullcontext():
            yield

    def find(self, provenance: Provenance) -> Path | None:
        """Return the manifest that is at a stored benchmark's path today, if that is in these checkouts or in none."""
        if Path(provenance.path).is_absolute():
            places = [Path(provenance.path)]
        else:
            tops = {each.top for each in self.chosen if each.top and each.provenance.may_share_project(provenance)}
            places = [top / provenance.path for top in tops]
        return next((each for each in places if _is_file(each)), None)


def _is_file(benchmark: Path) -> bool:
    return os.path.isfile(split_entry(benchmark)[0])  # noqa: PTH113 (Path's raises if it is forbidden)


def _is_whole_name(given: str) -> bool:
    return _exists(given) and "@" not in (split_entry(Path(given))[1] or "")


def _exists(name: str) -> bool:
    return os.path.lexists(split_entry(Path(name))[0] if is_python(Path(name)) else name)


def split_revision(given: object) -> AtRevision | None:
    """A file that has the whole name wins. Both the path and the revision may contain "@", as in a@b/k@HEAD@{1}."""
    if isinstance(given, AtRevision):
        return given
    if not isinstance(given, str) or "@" not in given or given.endswith((".toml", ".py")) or _is_whole_name(given):
        return None
    signs = [found.start() for found in re.finditer(r"@(?!\{)", given)] or [given.index("@")]
    at = next((at for at in reversed(signs) if _exists(given[:at])), signs[-1])
    return AtRevision(Path(given[:at]), given[at + 1 :])


def select(given: Any, held: contextlib.ExitStack, *, todays_manifest: bool = False) -> Selection:
    """The benchmarks of a revision are in a temporary copy, which lasts until `held` closes."""
    if not (items := list(_flattened(given))):
        raise UsageError("there are no benchmarks to run.")
    names = [as_text(each.name if isinstance(each, Benchmark) else each) for each in items]
    words = [as_text(each._definition.path or "BENCH" if isinstance(each, Benchmark) else each) for each in items]
    selection = Selection(", ".join(names), words=list(dict.fromkeys(words)))
    copies: dict[tuple[Path, str], Copy] = {}
    # A program's benchmarks come by the hundred, from one folder.
    locate = functools.cache(_place_of)
    for item in items:
        if named := split_revision(item):
            _add_past(selection, named, copies, held, todays_manifest)
            continue
        selection.chosen += (_located(each, locate) for each in gather(item))
        if not isinstance(item, Benchmark) and Path(item).is_dir():
            selection.folders.append(_provenance_of(Path(item).resolve()))
    own = [each for each in selection.chosen if not (each.past or each.provenance.is_built_in)]
    if len(copies) + bool(own) > 1:
        raise UsageError(f"a run records one commit, and {selection.title} are of several. Give all one @REVISION.")
    if not copies:
        selection.revision = git.revision_of((own or selection.chosen)[0].benchmark._definition.root)
    return selection


def select_stored(title: str, copy: "Copy", paths: Iterable[str]) -> Selection:
    """Select those of these manifests that the copy has. Their paths begin at its top."""
    from kernelfarm.client.revisions import PastBenchmark, read_at

    with _explaining(copy, title):
        found = [read_at(copy, copy.folder / path) for path in sorted(set(paths)) if _is_file(copy.folder / path)]
    chosen = [_located_in_copy(PastBenchmark(each, copy)) for each in found]
    return Selection(title, git.Revision(copy.commit), chosen)


def _flattened(given: Any) -> Iterator[Any]:
    if isinstance(given, Benchmark | AtRevision | str | os.PathLike):
        yield given
    else:
        for each in given:
            yield from _flattened(each)


def _add_past(
    selection: Selection,
    named: AtRevision,
    copies: dict[tuple[Path, str], "Copy"],
    held: contextlib.ExitStack,
    todays_manifest: bool,
) -> None:
    from kernelfarm.client.checkouts import copy_at
    from kernelfarm.client.revisions import benchmarks_at

    title, top = str(named), named.top
    if ".." in named.revision:
        raise UsageError(f"{title} is a range of commits. Only `kfarm run` and backfill() take one, by itself.")
    commit = git.require_commit(top, named.revision)
    if (top, commit) not in copies:
        copies[top, commit] = held.enter_context(copy_at(top, commit))
    with _explaining(copy := copies[top, commit], title):
        found = benchmarks_at(copy, named.place, title, todays_manifest=todays_manifest)
    selection.chosen += map(_located_in_copy, found)
    branch = named.branch or git.branch_named(top, named.revision)
    selection.revision = git.Revision(commit, branch, order=git.order_of(top, commit))
    if (copy.place_of(named.place) or named.place).is_dir():
        selection.folders.append(_provenance_of(named.place))


def _provenance_of(place: Path) -> Provenance:
    top = git.top_of(place)
    path = as_text((place.relative_to(top) if top else place).as_posix())
    return Provenance(git.project_of(top) if top else (), path)


def _place_of(path: Path | None, root: Path) -> tuple[Provenance, Path | None]:
    provenance = _provenance_of(path or root)
    return provenance if path else dataclasses.replace(provenance, path=""), git.top_of(root)


def _located(benchmark: Benchmark, locate: Callable[[Path | None, Path], tuple[Provenance, Path | None]]) -> Chosen:
    definition = benchmark._definition
    if Provenance(path=definition.origin).is_built_in and not definition.path:
        return Chosen(benchmark, Provenance(path=definition.origin))
    return Chosen(benchmark, *locate(definition.path, definition.root))


def _located_in_copy(past: "PastBenchmark") -> Chosen:
    path, copy = past.benchmark._definition.path, past.copy
    assert path
    if not path.is_relative_to(copy.folder):
        raise UsageError(f"{path} is outside the repository, so it has no revisions.")
    provenance = Provenance(git.project_of(copy.top), as_text(path.relative_to(copy.folder).as_posix()))
    return Chosen(past.benchmark, provenance, copy.folder, past)


@contextlib.contextmanager
def _explaining(copy: "Copy", title: str) -> Iterator[None]:
    try:
        yield
    except ManifestError as error:
        said = str(error).replace(f"{copy.folder}{os.sep}", "").replace(str(copy.folder), str(copy.top))
        lacking = f" This clone lacks its submodule {copy.lacking[0]}: fetch that." if copy.lacking else ""
        raise ManifestError(
            f"{said} That is a copy of {title}, with only what was committed or what `prepare` makes.{lacking}"
        ) from None
