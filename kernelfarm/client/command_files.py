"""The files that go with a command, and those that come back."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from kernelfarm.client import git
from kernelfarm.client.downloads import Downloads, note_written, was_written
from kernelfarm.model.command import Command, TreeFile, is_inside
from kernelfarm.model.errors import UsageError
from kernelfarm.model.limits import own_limits
from kernelfarm.model.wording import as_text
from kernelfarm.transport.logins import home

_REMEDY = "Name fewer with --send, or list the rest in .gitignore."


def gather(folder: Path, sent: Sequence[str | os.PathLike[str]] | None) -> tuple[list[TreeFile], dict[str, Path]]:
    """Return the files, and where each one's content is. A link travels as a link, never as what it points to."""
    if not sent and Path.home().resolve().is_relative_to(folder):
        raise UsageError(f"{folder} holds your home folder, keys and all. Name what the command needs with --send.")
    paths = {path for each in sent or [folder] for path in _paths_in(folder, each)}
    paths -= {folder, *(parent for path in paths for parent in path.parents)}  # a folder comes with what it holds
    secrets, limits = home().resolve(), own_limits()
    limits.require("command_files", len(paths), "there are", _REMEDY)
    statuses = {path: path.lstat() for path in sorted(paths) if not path.is_relative_to(secrets)}
    limits.require("command_bytes", sum(each.st_size for each in statuses.values()), "there are", _REMEDY)
    files, contents = [], {}
    for path, status in statuses.items():
        if (name := path.relative_to(folder).as_posix()) != as_text(name):
            raise UsageError(f"the name of {as_text(name)} isn't in UTF-8. Rename it, or list it in .gitignore.")
        if stat.S_ISLNK(status.st_mode):
            files.append(TreeFile(name, link=_link_in(folder, path)))
        elif stat.S_ISREG(status.st_mode):
            files.append(TreeFile(name, _digest_of(path), bool(status.st_mode & stat.S_IXUSR), "", status.st_mtime_ns))
            contents[files[-1].digest] = path
        elif stat.S_ISDIR(status.st_mode):
            files.append(TreeFile(name))
    return files, contents


def _paths_in(folder: Path, given: str | os.PathLike[str]) -> Iterable[Path]:
    """What is named is sent even if it is ignored. Within a folder that is named, .gitignore holds."""
    path = Path(os.path.normpath(folder / given))
    if not (path.is_relative_to(folder) and path.parent.resolve() == path.parent):
        raise UsageError(f"--send takes only what is inside {folder}, and not behind a link, unlike {given}.")
    if not os.path.lexists(path):
        raise UsageError(f"--send {given}: there is no such file or folder.")
    return _listed(path) if _is_folder(path) else [path]


def _listed(folder: Path) -> Iterator[Path]:
    """Outside a checkout, or in a folder that its checkout ignores, git is asked as if the folder were a new one."""
    complaint, repository = f"git can't list {folder}.", list[str]()

    def listing(*options: str) -> list[Path]:
        names = git.run(folder, complaint, *repository, "ls-files", "-z", "--others", "--exclude-standard", *options)
        return [folder / name for name in names.split("\0") if name]

    with tempfile.TemporaryDirectory() as empty:
        if not ((top := git.top_of(folder)) and (top == folder or not git.is_ignored(top, folder))):
            git.run(Path(empty), complaint, "init", "--quiet", "--bare")
            repository += [f"--git-dir={empty}", "--work-tree=."]
        kept, ignored = listing("--cached"), listing("--ignored", "--directory")
    # git also names a folder that only holds ignored files, and then names those too.
    yield from _folders_in(folder, set(ignored).difference(parent for each in ignored for parent in each.parents))
    for path in kept:
        if not _is_folder(path):
            # git still lists a file that has been deleted, or whose folder has become a link.
            yield from [path] if os.path.lexists(path) and path.parent.resolve() == path.parent else []
        elif (path / ".git").exists():  # a submodule, or another checkout
            yield from _listed(path)


def _folders_in(folder: Path, ignored: Container[Path]) -> Iterator[Path]:
    """git keeps no empty folder, and a script may still expect one."""
    for inner, names, _ in os.walk(folder):
        yield Path(inner)
        paths = (Path(inner, name) for name in names if name != ".git")
        names[:] = [path.name for path in paths if path not in ignored and not (path / ".git").exists()]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _link_in(folder: Path, link: Path) -> str:
    """An absolute link to something inside the folder must lead to the copy's."""
    target = link.readlink()
    return as_text(os.path.relpath(target, link.parent) if target.is_relative_to(folder) else target)


def _digest_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def bring_back(
    command: Command, files: Iterable[TreeFile], folder: Path, downloads: Downloads, run: str, sent_ns: int
) -> list[str]:
    """Write the files that the command has made or changed. Return a warning for each that isn't in its place.

    They get the time at which the folder was sent, so that to make they are older than any source edited since.
    """
    sent, warnings = {each.path: each.digest for each in command.files}, []
    for file in files:
        path = folder / file.path
        if sent.get(file.path) == file.digest:
            continue
        if not (command.fetches(file.path) and _is_safe(file.path, folder)):
            warnings.append(
                f"{file.path} wasn't fetched, since it would land outside the folder, or in git's own files."
            )
            continue
        if not _is_replaceable(path, file.digest, sent.get(file.path)):
            path = path.with_name(f"{path.name}.{run}")
            warnings.append(f"{file.path} is yours or has been edited, so the command's is in {file.path}.{run}.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            downloads.fetch(file.digest, path)
            os.utime(path, ns=(sent_ns, sent_ns))
            if file.executable:
                path.chmod((mode := path.stat().st_mode) | (mode & 0o444) >> 2)
        except (OSError, UsageError) as error:
            warnings.append(f"{file.path} can't be written: {error}. `kfarm show {run} -o DIR` fetches it again.")
        else:
            note_written(path, file.digest)
    return warnings


def _is_replaceable(path: Path, *digests: str | None) -> bool:
    """Whether nothing is there but one of those contents, or what an earlier command left."""
    if not os.path.lexists(path):
        return True
    present = _digest_of(path) if path.is_file() and not path.is_symlink() else ""
    return bool(present) and (present in digests or was_written(path, present))


def _is_safe(name: str, folder: Path) -> bool:
    """The name is a worker's word. A hook in .git would be run on this machine."""
    parent = (folder / name).parent.resolve()
    is_own = is_inside(name) and parent.is_relative_to(folder) and not parent.is_relative_to(home().resolve())
    return is_own and ".git" not in (part.lower() for part in (parent / Path(name).name).relative_to(folder).parts)
