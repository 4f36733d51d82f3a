"""Finds the CUDA toolkit's libraries, which are often off the loader's path. It needs only the standard library."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

_IN_TOOLKIT = ("lib64", "lib", "extras/CUPTI/lib64")
_USUAL_TOOLKIT = "/usr/local/cuda"


def folders() -> list[Path]:
    """Return the folders of NVIDIA's wheels on sys.path, and then those of an installed toolkit."""
    wheels = [folder for place in sys.path for folder in sorted(Path(place).glob("nvidia/*/lib"))]
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or _USUAL_TOOLKIT
    return [*wheels, *(Path(toolkit, each) for each in _IN_TOOLKIT)]


def files_in(places: Sequence[Path], name: str) -> list[Path]:
    """Return the files called `name`, or that with a version after it, since wheels have no plain libNAME.so."""
    found = []
    for folder in places:
        try:
            found += sorted(each for each in folder.iterdir() if f"{each.name}.".startswith(f"{name}."))
        except OSError:  # it isn't there, or the sandbox hides it
            continue
    return found
