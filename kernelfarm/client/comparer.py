"""Turns two sides into the jobs of a comparison or of a regression run."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelfarm.client import git, identity, merge_base, pairing
from kernelfarm.client.connection import Connection
from kernelfarm.client.gate import Gatekeeper
from kernelfarm.client.options import Overrides
from kernelfarm.client.pairing import ComparisonRules, Matching, Variant
from kernelfarm.client.recipe_changes import RecipeJudge
from kernelfarm.client.run import Run
from kernelfarm.client.sides import ResolvedSide, SideReader, plan_sides
from kernelfarm.client.submission import Submitter, context_of
from kernelfarm.client.winners import TunedPlanning
from kernelfarm.manifest.plan import Sweep
from kernelfarm.model.device import Device
from kernelfarm.model.errors import UsageError
from kernelfarm.model.job import Job, macro_text
from kernelfarm.model.overview import Missing
from kernelfarm.model.selector import Selector
from kernelfarm.model.wording import duration

_MOST_QUOTED = 3


@dataclass
class _Draft:
    """A run that is being put together."""

    old: ResolvedSide
    new: ResolvedSide
    matching: Matching
    jobs: list[Job] = field(default_factory=list)
    # The jobs of back ends that only B has.
    ports: list[Job] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Comparer:
    connection: Connection
    submitter: Submitter
    devices: Callable[[], Sequence[Device]]
    rules: ComparisonRules
    overrides: Overrides
    sizes: Mapping[str, object]
    defines: Mapping[str, object]
    labels: Mapping[str, object] | None
    accept: Sequence[str] = ()
    todays_manifest: bool = False
    untuned: bool = False

    def compare(self, a: Any, b: Any) -> Run:
        with contextlib.ExitStack() as held:
            reader = SideReader(self.connection, held, todays_manifest=self.todays_manifest)
            old, new = reader.read(a), reader.read(b)
            plan_sides([old, new], self.sizes, self.defines, self.overrides.seed or 0)
            before, after = pairing.variants_of(old.jobs), pairing.variants_of(new.jobs)
            are_single = all(len({identity.identity_of(each.job) for each in side}) == 1 for side in (before, after))
            draft = _Draft(old, new, pairing.match(before, after, whatever_the_names=are_single))
            if not draft.matching.pairs:
                raise _nothing_to_compare(draft, before, after)
            keeper = Gatekeeper(RecipeJudge(self.connection, old.blobs | new.blobs, held), self.accept)
            for first, second in draft.matching.pairs:
                if old.is_stored and new.is_stored and (not self.overrides.on or first.job.work == second.job.work):
                    _require_one_device(draft, first, second)
                draft.jobs += self._placed(first, second, second if new.is_stored else first, keeper)
            draft.jobs += self._alone(draft.matching)
            return self._start("compare", draft)

    def regress(self, benchmarks: Any, baseline: str) -> Run:
        with contextlib.ExitStack() as held:
            reader = SideReader(self.connection, held, todays_manifest=self.todays_manifest)
            old, new = reader.baseline(baseline), reader.read(benchmarks)
            known = {each.job.name for each in old.jobs}
            tuned = None if self.untuned else TunedPlanning(self.devices, self.overrides, old.jobs)
            sweep = plan_sides([old, new], self.sizes, self.defines, self.overrides.seed or 0, tuned)
            before, after = pairing.variants_of(old.jobs), pairing.variants_of(new.jobs)
            draft = _Draft(old, new, _match_with_baseline(before, after, new))
            if commit := merge_base.find_merge_base(old, new, draft.notes):
                self._hold_to_merge_base(commit, draft, after, sweep, held)
            recipes = RecipeJudge(self.connection, draft.old.blobs | new.blobs, held)
            updating = [*new.selection.words, *_options_for(sweep)]
            keeper = Gatekeeper(recipes, self.accept, baseline, updating, is_behind=bool(commit))
            draft.missing = [
                keeper.missing(
                    each.job,
                    is_gone=identity.identity_of(each.job) not in draft.matching.same,
                    file=new.selection.find(each.job.provenance) if each.job.provenance else None,
                )
                for each in _expected(draft)
            ]
            # A run may hold only new benchmarks. But options that choose none of a known one's jobs are a mistake.
            is_mistaken = (sweep.sizes or sweep.defines) and not known.isdisjoint(each.job.name for each in after)
            if not after or (is_mistaken and not (draft.matching.pairs or draft.missing)):
                raise _nothing_to_compare(draft, before, after)
            if not draft.matching.pairs and (lost := [each for each in draft.missing if not each.accepted]):
                raise UsageError(f"{_nothing_to_compare(draft, _expected(draft), after)} {lost[0].remedy}")
            for first, second in draft.matching.pairs:
                draft.jobs += self._on_required_devices(first, second, keeper, draft)
            draft.jobs += self._alone(draft.matching)
            draft.ports = self._new_back_ends(draft.matching, draft.jobs)
            return self._start("regress", draft)

    def _hold_to_merge_base(
        self, commit: str, draft: _Draft, after: Sequence[Variant], sweep: Sweep, held: contextlib.ExitStack
    ) -> None:
        stored_at = draft.old.revision.commit or ""
        opening = f"This branch lacks the baseline's commit, {stored_at[:10]}"
        stored = list(dict.fromkeys([*(first for first, _ in draft.matching.pairs), *_expected(draft)]))
        try:
            base = merge_base.read_merge_base(commit, stored, draft.new, sweep, self.overrides.seed or 0, held)
        except UsageError as error:
            draft.notes.append(f"{opening}, but is compared with that, since its merge base can't be read: {error}")
            return
        variants, later = merge_base.stand_in(stored, pairing.variants_of(base.jobs))
        at_base = {each.job.name for each in variants}
        for each in later:  # it may have been added since, and then the branch need not have it, unless it has a copy
            has_copy = identity.identity_of(each.job) in draft.matching.same and each.job.name not in at_base
            each.is_required = has_copy or not (each.job.provenance and each.job.provenance.is_in_repository)
        unnamed = [each for each in draft.matching.removed if each not in stored]
        draft.matching = _match_with_baseline([*variants, *later, *unnamed], after, draft.new)
        draft.old.blobs, paired = base.blobs, {first for first, _ in draft.matching.pairs}
        if not paired.isdisjoint(variants) or not paired:
            draft.old.selection.revision = git.Revision(commit)
            draft.notes.append(f"{opening}, so A is their merge base.")
        if kept := [each for each in later if each in paired]:
            draft.notes.append(
                f"The merge base lacks {_quote(kept)}, whose A is the baseline's own code, of {stored_at[:10]}. "
                "Merge that commit, so that later gains aren't billed to this branch."
            )

    def _on_required_devices(self, before: Variant, after: Variant, keeper: Gatekeeper, draft: _Draft) -> Iterator[Job]:
        placed = self._placed(before, after, before, keeper)
        for job in placed if after.pins else pairing.requiring_devices(placed, before, chosen=bool(self.overrides.on)):
            required = job.placement.required
            if keeper.accepts(before.job) and (lost := [it for it in required if it.backend not in job.backends]):
                draft.missing += [keeper.missing(before.job, is_gone=False, where=f" on {it.backend}") for it in lost]
                kept = dataclasses.replace(job.placement, required=tuple(it for it in required if it not in lost))
                if kept.required or Selector.parse(kept.selector).every_model:
                    yield dataclasses.replace(job, placement=kept)
            else:
                yield job

    def _alone(self, matching: Matching) -> list[Job]:
        """Return jobs for the benchmarks that only B has. They can't be compared, but their answers can be checked."""
        known = [before for before, _ in matching.pairs] or matching.removed
        return [
            job
            for added in matching.added
            for job in pairing.place(
                added.job, pairing.inherited_selectors(added.job, known), self.overrides, added.pins
            )
        ]

    def _new_back_ends(self, matching: Matching, placed: Sequence[Job]) -> list[Job]:
        """Return jobs for the back ends that only B has sources for, where the selector "all" has such a device."""
        parts = [part for a, b in matching.pairs if (part := pairing.unpaired_part(a.job, b.job))]
        selectors = {job.placement.selector: Selector.parse(job.placement.selector) for job in placed}
        devices = self.devices() if parts else []
        return [
            job
            for part in parts
            for text, selector in selectors.items()
            if selector.every_model
            and any(each.backend in part.backends and selector.matches(each) for each in devices)
            for job in pairing.place(part, [text], dataclasses.replace(self.overrides, on=None))
        ]

    def _placed(self, before: Variant, after: Variant, where: Variant, keeper: Gatekeeper) -> list[Job]:
        job = pairing.paired_job(
            before.job, after.job, self.rules, before.sightings, keeper.gate(before.job, after.job)
        )
        return pairing.place(job, where.stored, self.overrides, after.pins)

    def _start(self, kind: str, draft: _Draft) -> Run:
        old, new, matching = draft.old, draft.new, draft.matching
        context = dataclasses.replace(
            context_of(kind, new.revision, self.labels),
            a=old.title,
            b=new.title,
            added=(
                *(each.job.title for each in matching.added),
                *dict.fromkeys(f"{job.title} on {', '.join(job.backends)}" for job in draft.ports),
            ),
            removed=tuple(each.job.title for each in matching.removed),
            missing=tuple(dict.fromkeys(draft.missing)),
            a_commit=old.revision.commit,
            notes=(*old.selection.notes, *new.selection.notes, *draft.notes),
        )
        return self.submitter.start(draft.jobs + draft.ports, old.blobs | new.blobs, context, self.overrides.priority)


def _match_with_baseline(before: Sequence[Variant], after: Sequence[Variant], new: ResolvedSide) -> Matching:
    """Outside one repository, a namesake elsewhere may be a copy, and comparing too much is the lesser fault."""
    return pairing.match(
        before,
        after,
        whatever_the_names=False,
        are_apart=lambda old, own: old.shares_project(own) and identity.is_still_elsewhere(new.selection, old, own),
    )


def _expected(draft: _Draft) -> list[Variant]:
    """Return the baseline's jobs that are under the named paths, and have no partner."""
    matching = draft.matching
    scope = identity.Scope(draft.new.selection, matching.same, [each.job for each in matching.added])
    return [each for each in matching.removed if each.is_required and scope.covers(each.job)]


def _options_for(sweep: Sweep) -> list[str]:
    lists = (("-s", sweep.sizes), ("-D", sweep.defines))
    given = ((option, name, values) for option, own in lists for name, values in own.items())
    return [word for option, name, values in given for word in (option, f"{name}={','.join(map(macro_text, values))}")]


def _require_one_device(draft: _Draft, a: Variant, b: Variant) -> None:
    """Both sides run again on one device, so a verdict would say nothing of two that they were timed on."""
    if not (a.sightings and b.sightings):
        return
    tells_servers = a.stored.keys().isdisjoint(b.stored) and a.job.work == b.job.work
    first, second = (
        {f"{it.place}, at {it.server}" if tells_servers else it.place: it.median_s for it in side.sightings}
        for side in (a, b)
    )
    if first.keys().isdisjoint(second):
        (here, was), (there, now) = next(iter(first.items())), next(iter(second.items()))
        raise UsageError(
            f"{draft.old.title} and {draft.new.title} were timed on different devices. '{a.job.title}' took "
            f"{duration(was)} with {here}, and {duration(now)} with {there}: {now / was:.3g} times as long. That is no "
            "verdict, which needs both kernels on one device. Name one with --on, or see several with "
            "`kfarm run --on all`."
        )


def _nothing_to_compare(draft: _Draft, before: Sequence[Variant], after: Sequence[Variant]) -> UsageError:
    return UsageError(
        f"nothing can be compared: {draft.old.title} has {_quote(before)}, and {draft.new.title} has {_quote(after)}. "
        "Jobs pair by name, sizes and swept defines, and need sources for the same back end."
    )


def _quote(variants: Sequence[Variant]) -> str:
    titles = [f"'{each.job.title}' ({', '.join(each.job.backends)})" for each in variants[:_MOST_QUOTED]]
    more = len(variants) - len(titles)
    return (", ".join(titles) or "no such job") + (f" and {more} more" if more else "")
