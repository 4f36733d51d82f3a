"""Which runs a list or a history is of. The render worker uses this too, so it imports nothing of the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernelfarm.model.overview import Context

# The kinds of run that count as history. Comparisons and searches time experiments, which would look like steps.
HISTORY_KINDS = ("run", "baseline", "regress")


@dataclass(frozen=True, slots=True, kw_only=True)
class RunFilter:
    user: str | None = None
    kinds: Sequence[str] = ()
    benchmark: str | None = None
    branch: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    study: str | None = None
    # The start of a run's id or its study's, and the start of its commit.
    id_prefix: str | None = None
    commit_prefix: str | None = None
    # Run ids. `before` selects older runs, and `until` selects older runs and that run itself.
    before: str | None = None
    until: str | None = None
    # The fields, of user, benchmark, branch and labels, for which any part in any case is a match.
    loose: frozenset[str] = frozenset()
    # Whether a study is listed once, by its latest run.
    folds_studies: bool = False

    @property
    def reads_contexts(self) -> bool:
        return bool(self.labels or self.branch or self.commit_prefix)

    def passes(self, context: Context) -> bool:
        """Test what the database can't, since it is inside a serialised message."""
        has_branch = self.branch is None or self._matches("branch", self.branch, context.branch or "")
        has_labels = all(
            any(
                self._matches("labels", name, at) and self._matches("labels", value, it)
                for at, it in context.labels.items()
            )
            for name, value in self.labels.items()
        )
        return has_branch and has_labels and (context.commit or "").startswith(self.commit_prefix or "")

    def _matches(self, name: str, wanted: str, found: str) -> bool:
        return wanted.casefold() in found.casefold() if name in self.loose else wanted == found
