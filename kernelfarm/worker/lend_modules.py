"""Run as a script, to start one of the worker's programs in an interpreter that has no kernelfarm.

The worker lends that interpreter its own modules, by name. Its whole site-packages would also bring compiled packages
for another Python. So what a child imports from kernelfarm must need only the standard library and NumPy.
"""

import importlib.util
import json
import sys
from importlib.machinery import ModuleSpec


class _Lender:
    """It is given each module's own file, since the sandbox can't list the folder that has them all."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, self._files[name]) if name in self._files else None


if __name__ == "__main__":
    sys.meta_path.insert(0, _Lender(json.loads(sys.argv.pop(1))))
    importlib.import_module(sys.argv.pop(1)).main()
