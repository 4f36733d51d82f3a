"""Run as a script by an environment's interpreter, to print what it has. It imports none of those packages.

It is written for any Python 3, so that one that is too old can be reported as such.
"""

import contextlib
import json
import re
import sys
from pathlib import Path

_RECORDS = (".dist-info", ".egg-info")


def survey() -> "dict[str, object]":
    packages: dict[str, str] = {}
    modules: set[str] = set()
    torch_backend: str | None = None
    folders = [Path(each) for each in sys.path if Path(each).is_absolute() and Path(each).is_dir()]
    for entry in (entry for folder in folders for entry in folder.iterdir()):
        if entry.suffix in _RECORDS:
            # Reading each one's metadata would add a noticeable share to a private farm's start.
            name, _, version = entry.stem.partition("-")
            packages.setdefault(re.sub(r"[_.]+", "-", name).lower(), version.partition("-")[0])
            if (entry / "direct_url.json").exists():  # if it is editable, its modules are in no folder of sys.path
                with contextlib.suppress(OSError):
                    modules.update([name, *(entry / "top_level.txt").read_text().split()])
        elif entry.suffix in ("", ".py", ".so"):
            modules.add(entry.name.partition(".")[0])
        if entry.name == "torch" and torch_backend is None:
            with contextlib.suppress(OSError):
                built_for = re.findall(r"(?m)^(cuda|hip)\b.*= *['\"]", (entry / "version.py").read_text())
                torch_backend = "rocm" if "hip" in built_for else "cuda" if built_for else ""
    standard = getattr(sys, "stdlib_module_names", ())
    return {
        "python": ".".join(map(str, sys.version_info[:3])),
        "packages": packages,
        "modules": sorted(name for name in modules if name.isidentifier() and name not in standard),
        "torch_backend": torch_backend or "",
        "folders": list(map(str, folders)),
    }


if __name__ == "__main__":
    print(json.dumps(survey()))
