"""The files that compilers, drivers and Python need, and that users' code may therefore read."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernelfarm.model.backends import sandbox_needs
from kernelfarm.worker.sandbox import namespaces
from kernelfarm.worker.sandbox.landlock import LIST, OWN, READ, USE
from kernelfarm.worker.sandbox.policy import Allowances, SandboxPolicy

Rules = list[tuple[str, int]]

_SYSTEM = "/usr /lib /lib32 /lib64 /bin /sbin /opt /nix/store /sys"
_IN_ETC = "ld.so.cache ld.so.conf ld.so.conf.d ld.so.preload localtime os-release"
# Not the rest of /proc, which has other processes' command lines.
_IN_PROC = "cpuinfo meminfo stat loadavg version filesystems devices modules misc sys driver"
_NAMING_HOSTS = ("hosts", "nsswitch.conf")
_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_ACCELERATORS = tuple(sandbox_needs("devices"))
# Each holds paths, with colons between them.
_SEARCH_PATHS = "PATH LD_LIBRARY_PATH LD_PRELOAD CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH CONDA_PREFIX"
_COMPILERS = dict(each.split("=") for each in sandbox_needs("programs"))


def common_rules(policy: SandboxPolicy) -> Rules:
    variables = [*_SEARCH_PATHS.split(), *sandbox_needs("search_paths")]
    named = [part for name in variables for part in os.environ.get(name, "").split(":")]
    readable = [*_SYSTEM.split(), *(f"/etc/{name}" for name in _IN_ETC.split()), *named, *_compilers_homes()]
    readable += [*sandbox_needs("files"), sys.prefix, sys.base_prefix, *_importable()]
    hidden = [Path(path).resolve() for path in policy.hidden]
    # A prefix or a search path may be, or may hold, the whole home folder.
    home = {Path(policy.home).resolve()} - {Path("/")}
    trees = {Path(path).resolve() for path in readable if path.startswith("/")} - {Path("/")}
    return [
        *((path, READ) for path in _around([*hidden, *home], trees)),
        *((path, READ) for path in _around(hidden, map(Path, policy.readable))),
        *((path, OWN) for path in _around(hidden, map(Path, policy.writable))),
        *((path, LIST) for path in sys.path if path.startswith("/")),
        *((f"/proc/{name}", READ) for name in _IN_PROC.split()),
        *((path, USE) for path in _HARMLESS_DEVICES),
    ]


def device_rules(hidden: Iterable[str] = ()) -> Rules:
    """Found anew for each child, since a driver makes its device files when it is first used."""
    files = (path for path in Path("/dev").iterdir() if path.name.startswith(_ACCELERATORS))
    return [(path, USE) for path in _around(list(map(Path, hidden)), files)]


def supervised_rules(policy: SandboxPolicy, allowances: Allowances) -> Rules:
    hidden = [Path(path).resolve() for path in (*policy.hidden, policy.home)]
    networking = [(namespaces.SHARED_MEMORY, OWN), *((f"/etc/{name}", READ) for name in _NAMING_HOSTS)]
    tools = [(path, READ) for path in _around(hidden, map(Path, allowances.readable))]
    return [*tools, *networking] if allowances.has_namespaces else tools


def _compilers_homes() -> Iterator[str]:
    """A compiler finds its parts beside its bin folder."""
    for command in (os.environ.get(variable) or default for variable, default in _COMPILERS.items()):
        for found in filter(None, map(shutil.which, shlex.split(command)[:2])):
            home = Path(found).resolve().parent.parent
            yield from (str(home / part) for part in ("bin", "lib", "lib64", "libexec", "include", "nvvm", "targets"))


def _importable() -> Iterator[str]:
    """Of a folder such as a checkout, only its modules: a tracker's data may be in there too."""
    # setuptools finds an editable package through a module of its own, which maps names to folders.
    finders = (module for name, module in list(sys.modules.items()) if name.startswith("__editable__"))
    yield from (
        path + suffix for it in finders for path in vars(it).get("MAPPING", {}).values() for suffix in ("", ".py")
    )
    for folder in (Path(path) for path in sys.path if path.startswith("/")):
        if folder.name.endswith("-packages") or not folder.is_dir() or folder.is_relative_to(sys.base_prefix):
            yield str(folder)
            if folder.name.endswith("-packages") and folder.is_dir():  # a package may be a link to elsewhere
                yield from (each.path for each in os.scandir(folder) if each.is_symlink())
        else:
            modules = (each for each in folder.iterdir() if each.suffix in (".py", ".so", ".libs", ".dist-info"))
            yield from map(str, (*modules, *(marker.parent for marker in folder.glob("*/__init__.py"))))


def _around(hidden: list[Path], trees: Iterable[Path]) -> Iterator[str]:
    """Landlock can only allow. So a tree with something hidden in it is allowed piece by piece."""
    for tree in trees:
        if not any(each.is_relative_to(tree) for each in hidden):
            yield str(tree)
        elif tree not in hidden and os.access(tree, os.R_OK):
            yield from _around(hidden, (each for each in tree.iterdir() if not each.is_symlink()))
