"""Asks git about commits, without touching the user's checkout."""

import contextlib
import functools
import os
import re
import subprocess
import time
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import NamedTuple

from kernelfarm.model.errors import UsageError
from kernelfarm.model.overview import CommitOrder
from kernelfarm.model.text import from_bytes
from kernelfarm.model.wording import as_text

# `git status` is cached this long, or a program that sends many small runs would spend most of its time in git.
_REMEMBERED_S = 1.0
_QUERY_TIMEOUT_S = 10.0
# CI systems check out a bare commit, and name its branch in one of these.
_CI_BRANCHES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH", "BRANCH_NAME")
# A URL, or the USER@HOST:PATH of scp. What comes before the host may be a password, and is left out.
_REMOTE = re.compile(r"(?:\w[\w+]*://)?(?:[^/]*@)?([\w.-]+)(?::\d+/|[:/])([^?#]+?)(?:\.git)?/*")


class Revision(NamedTuple):
    commit: str | None = None
    branch: str | None = None
    dirty: bool = False
    order: CommitOrder | None = None


class Commit(NamedTuple):
    id: str
    subject: str


def top_of(place: Path) -> Path | None:
    return next((each for each in _with_parents(place) if os.path.exists(f"{each}/.git")), None)  # noqa: PTH110


@functools.lru_cache(maxsize=64)
def _with_parents(place: Path) -> tuple[Path, ...]:
    return place, *place.parents


def revision_of(folder: Path, contents: Hashable = None) -> Revision:
    """Outside a checkout, or without git, only what KFARM_COMMIT and KFARM_BRANCH say is known.

    `contents` stands for the files that the caller has read. An answer that was cached for others isn't reused.
    """
    found = _current(top, contents) if (top := top_of(folder)) else Revision()
    from_ci = next(filter(None, map(os.environ.get, _CI_BRANCHES)), None) if found.commit else None
    branch = os.environ.get("KFARM_BRANCH") or found.branch or from_ci
    commit = os.environ.get("KFARM_COMMIT") or found.commit
    return Revision(commit, branch, found.dirty, order_of(top, commit) if top and commit else None)


def project_of(top: Path) -> tuple[str, ...]:
    """Return what the repository is known by, as Provenance.project has it."""
    commit = _current(top).commit
    return _project(top, commit) if commit else ()


@functools.lru_cache(maxsize=1024)
def order_of(top: Path, commit: str) -> CommitOrder | None:
    return next(reversed(first_parents(top, commit).values()), None)


@functools.lru_cache(maxsize=2)
def first_parents(top: Path, commit: str) -> dict[str, CommitOrder]:
    """Return the commit's line of ancestors, oldest first. A commit is never dated before its parent."""
    listed = _ask(top, "rev-list", "--first-parent", "--reverse", "--timestamp", "--end-of-options", commit, "--")
    orders, latest = {}, 0
    for depth, (date, name) in enumerate(map(str.split, listed.splitlines()), 1):
        latest = max(latest, int(date))
        orders[name] = CommitOrder(latest, depth)
    return orders


def find_commit(top: Path, revision: str) -> str | None:
    return _ask(top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}") or None


def require_commit(top: Path, revision: str) -> str:
    if commit := find_commit(top, revision):
        return commit
    run(top, f"git can't read {top}.", "rev-parse", "--git-dir")
    raise UsageError(f"git knows no revision '{revision}' in {top}. A shallow clone may have to fetch it first.")


def merge_base(top: Path, first: str, second: str) -> str | None:
    """Return None if the clone lacks either commit, or has no ancestor of both."""
    return _ask(top, "merge-base", "--end-of-options", first, second) or None


def is_shallow(top: Path) -> bool:
    return _ask(top, "rev-parse", "--is-shallow-repository") != "false"


def is_dangling(top: Path, commit: str) -> bool:
    return not _ask(top, "for-each-ref", "--count=1", f"--contains={commit}")


def is_ignored(top: Path, path: Path) -> bool:
    return bool(_ask(top, "check-ignore", "--", str(path)))


def commits_after(top: Path, start: str, end: str) -> list[Commit]:
    """Return each commit after `start` up to `end`, along first parents, oldest first."""
    if end.startswith("."):
        raise UsageError(f"a range has two dots, as in {start}..{end[1:]}.")
    first, last = require_commit(top, start), require_commit(top, end)
    if first == last or merge_base(top, first, last) != first:
        raise UsageError(f"'{start}' is not an ancestor of '{end}', so there are no commits from one to the other.")
    options = "--first-parent", "--ancestry-path", "--reverse", "--no-show-signature", "-z", "--format=%H %s"
    listed = run(top, "git can't list those commits.", "log", *options, f"{first}..{last}", "--")
    commits = [Commit(*as_text(line).split(" ", 1)) for line in listed.split("\0") if line]
    if not commits:  # `start` is on a branch that was merged
        raise UsageError(f"'{start}' is not among the first parents of '{end}'. Name a commit that is.")
    return commits


def branch_named(top: Path, revision: str) -> str | None:
    """Return the branch that a revision such as main~3, origin/main or HEAD^ counts back from."""
    full = _ask(top, "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", re.split("[~^]", revision)[0])
    found = re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", full)
    return as_text(found[1]) if found else None


def branch_through(top: Path, revision: str) -> str | None:
    """Return the branch that a revision names, or else the checked-out one if it is among its first parents."""
    here = _current(top)
    is_ours = here.commit and find_commit(top, revision) in first_parents(top, here.commit)
    return branch_named(top, revision) or (here.branch if is_ours else None)


def renamed_since(top: Path, commit: str) -> set[str]:
    """Return today's paths of the files that had other paths at that commit."""
    return set(_ask(top, "diff", "--name-only", "-z", "--diff-filter=R", "--find-renames", commit, "--").split("\0"))


def tracked_among(top: Path, paths: Iterable[str]) -> str | None:
    """Return one of these absolute paths that is, or holds, a file that git tracks in that checkout."""
    real = {path: Path(os.path.realpath(path)) for path in paths}
    inside = (path for path in sorted(real) if real[path].is_relative_to(top))
    return next((path for path in inside if _ask(top, "ls-files", "--", f":(literal){real[path]}")), None)


def run(top: Path, complaint: str, *arguments: str, index: Path | None = None, timeout_s: float | None = None) -> str:
    environment = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(
            command, cwd=top, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s
        )
    except OSError as error:
        raise UsageError(f"git can't be run: {error.strerror}.") from None
    if done.returncode:
        raise UsageError(f"{complaint} {from_bytes(done.stderr)}".strip())
    return os.fsdecode(done.stdout).strip("\r\n")


def _ask(top: Path, *arguments: str) -> str:
    """Return nothing if git has no answer."""
    with contextlib.suppress(UsageError, subprocess.TimeoutExpired):
        return run(top, "", *arguments, timeout_s=_QUERY_TIMEOUT_S)
    return ""


def _current(top: Path, contents: Hashable = None) -> Revision:
    # A commit or a checkout replaces files in .git, which changes its time and so drops the cached status.
    changed_ns = os.stat(f"{top}/.git").st_mtime_ns  # noqa: PTH116
    return _status(top, time.monotonic() // _REMEMBERED_S, changed_ns, contents)


@functools.lru_cache(maxsize=8)
def _status(top: Path, *when: object) -> Revision:
    arguments = "status", "--porcelain=v2", "--branch", "--untracked-files=no", "--no-ahead-behind"
    if not (lines := as_text(_ask(top, *arguments)).splitlines()):
        return Revision()
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    commit, branch = (None if headers[key].startswith("(") else headers[key] for key in ("branch.oid", "branch.head"))
    return Revision(commit, branch, len(lines) > len(headers))


@functools.lru_cache(maxsize=8)
def _project(top: Path, commit: str) -> tuple[str, ...]:
    root = None if is_shallow(top) else next(iter(first_parents(top, commit)), None)
    url = _ask(top, "config", "--get", "remote.origin.url")
    remote = _REMOTE.fullmatch(url) if ":" in url and not url.startswith("file:") else None
    return tuple(filter(None, (root, remote and as_text(f"{remote[1]}/{remote[2]}").lower())))
