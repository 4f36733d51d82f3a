"""Writes the arrays that --save asks for."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernelfarm.arrays.numpy_types import portable


def save_arrays(path: Path, members: Mapping[str, Any]) -> None:
    """Not numpy.savez, whose own keywords would clash with an argument named "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, portable(np.asarray(value)))
