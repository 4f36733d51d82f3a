"""Python environments that have no kernelfarm, and .py benchmarks to run in them."""

import contextlib
import importlib.metadata
import os
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import kernelfarm as kf


def make_environment(folder, *packages):
    """Return its interpreter. It has links to NumPy, to those of the tests' own packages, and to what they need."""
    venv.create(folder, symlinks=True)
    wanted = ["numpy", *packages]
    for name in wanted:
        installed = importlib.metadata.distribution(name)
        needed = (it for it in map(Requirement, installed.requires or ()) if not it.marker or it.marker.evaluate())
        wanted += {each.name for each in needed}.difference(wanted)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            with contextlib.suppress(FileExistsError):
                (site_packages(folder) / top).symlink_to(installed.locate_file(top))
    if "ninja" in packages:
        (folder / "bin/ninja").symlink_to(Path(sysconfig.get_path("scripts"), "ninja"))
    return folder / "bin/python"


def site_packages(folder):
    return next(folder.glob("lib/python*/site-packages"))


@contextlib.contextmanager
def farm_with(**variables):
    """The private farm, with workers of its own that have these variables."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, os.fspath(value))
        connected = kf.connect()
        connected.devices()
    with connected:
        yield connected


def write(folder, text, name="k.py", **others):
    """Write a benchmark, and modules beside it. Return its path."""
    for path, content in {name: text, **{f"{module}.py": each for module, each in others.items()}}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(textwrap.dedent(content).lstrip("\n"))
    return folder / name


def by_define(results, name):
    return {each.defines[name]: each for each in results}
