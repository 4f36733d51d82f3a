"""Turns two sides into the jobs of a comparison or of a regression run."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelfarm.client import pairing
from kernelfarm.client.connection import Connection
from kernelfarm.client.options import Overrides
from kernelfarm.client.pairing import Matching, Rules, Variant
from kernelfarm.client.run import Run
from kernelfarm.client.sides import Side, SideReader, plan_sides
from kernelfarm.client.submission import Submitter, context_of
from kernelfarm.model.errors import UsageError
from kernelfarm.model.job import Job

_MOST_QUOTED = 3


@dataclass(frozen=True)
class Comparer:
    connection: Connection
    submitter: Submitter
    rules: Rules
    overrides: Overrides
    sizes: Mapping[str, object]
    defines: Mapping[str, object]
    labels: Mapping[str, object] | None

    def compare(self, a: Any, b: Any, kind: str = "compare") -> Run:
        with contextlib.ExitStack() as held:
            reader = SideReader(self.connection, held)
            old, new = reader.read(a), reader.read(b)
            matching = self._match(old, new, singles_pair=True)
            jobs = [
                job
                for before, after in matching.pairs
                for job in self._placed(before, after, after if new.is_stored else before)
            ]
            return self._start(kind, jobs, old, new, matching)

    def regress(self, benchmarks: Any, baseline: str) -> Run:
        with contextlib.ExitStack() as held:
            reader = SideReader(self.connection, held)
            old, new = reader.baseline(baseline), reader.read(benchmarks)
            matching, chosen = self._match(old, new, singles_pair=False), bool(self.overrides.on)
            jobs = [
                job
                for before, after in matching.pairs
                for job in pairing.requiring_devices(self._placed(before, after, before), before, chosen=chosen)
            ]
            # A new benchmark has nothing to be slower than, but it can be wrong.
            selectors = dict.fromkeys(selector for before, _ in matching.pairs for selector in before.stored)
            jobs += [job for added in matching.added for job in pairing.place(added.job, selectors, self.overrides)]
            return self._start("regress", jobs, old, new, matching)

    def _match(self, old: Side, new: Side, *, singles_pair: bool) -> Matching:
        plan_sides([old, new], self.sizes, self.defines, self.overrides.seed or 0)
        before, after = pairing.variants_of(old.jobs), pairing.variants_of(new.jobs)
        are_single = all(len({each.job.name for each in side}) == 1 for side in (before, after))
        matching = pairing.match(before, after, whatever_the_names=singles_pair and are_single)
        if not matching.pairs:
            raise UsageError(
                f"nothing can be compared: {old.title} has {_quote(before)}, and {new.title} has {_quote(after)}. "
                "Jobs pair by name, sizes and swept defines, and need sources for the same back end."
            )
        return matching

    def _placed(self, before: Variant, after: Variant, where: Variant) -> list[Job]:
        stored = [sighting for sightings in before.stored.values() for sighting in sightings]
        job = pairing.paired_job(before.job, after.job, self.rules, stored)
        return pairing.place(job, where.stored, self.overrides)

    def _start(self, kind: str, jobs: list[Job], old: Side, new: Side, matching: Matching) -> Run:
        context = dataclasses.replace(
            context_of(kind, new.revision, self.labels),
            a=old.title,
            b=new.title,
            added=tuple(each.job.title for each in matching.added),
            removed=tuple(each.job.title for each in matching.removed),
        )
        return self.submitter.start(jobs, old.blobs | new.blobs, context, self.overrides.priority)


def _quote(variants: Sequence[Variant]) -> str:
    titles = [f"'{each.job.title}' ({', '.join(each.job.backends)})" for each in variants[:_MOST_QUOTED]]
    more = len(variants) - len(titles)
    return (", ".join(titles) or "no such job") + f" and {more} more" * bool(more)
