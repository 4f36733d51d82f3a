"""Which of a binary's kernels a launch's entry names."""

import contextlib
import re
from collections.abc import Mapping, Sequence

from kernelfarm.model.backends import REGISTRY
from kernelfarm.model.c_types import dtype_of
from kernelfarm.model.errors import suggest
from kernelfarm.model.expressions import ExpressionError, evaluate
from kernelfarm.model.job import DefineValue, macro_text
from kernelfarm.model.languages import language_of
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Kernel

# A symbol that begins so is the trampoline of a CUDA or HIP host function. The builder's launcher.h defines it.
LAUNCHER_PREFIX = "kf_call_"
# The section of such a library that names its -l libraries, which are loaded only on the device's host.
LIBRARIES_SECTION = ".kf_libraries"

_TEMPLATE_ARGUMENT = re.compile(r"(?<=[<,])[^<>,]+(?=[>,])")
# A demangler writes a number with its type, as in 4ul or (short)4.
_TYPE_OF_NUMBER = re.compile(r"^\([A-Za-z_][\w :]*\)(?=-?\d)|(?<=\d)[uUlL]+\b")


def matching(entry: str, kernels: Sequence[Kernel], defines: Mapping[str, DefineValue]) -> list[Kernel]:
    """Return the kernels that go by that symbol, or else by that name. Overloads share a name."""
    found = [kernel for kernel in kernels if kernel.symbol == entry]
    found = found or [kernel for kernel in kernels if kernel.name == entry]
    if not found:
        expanded = _canonical(re.sub(r"\w+", lambda word: macro_text(defines.get(word[0], word[0])), entry))
        found = [kernel for kernel in kernels if _canonical(kernel.name) == expanded]
    return list({kernel.symbol: kernel for kernel in found}.values())


def find_kernel(
    entry: str, kernels: Sequence[Kernel], defines: Mapping[str, DefineValue], path: str, backend: str
) -> Kernel:
    found = matching(entry, kernels, defines)
    found = found or [kernel for kernel in kernels if kernel.name == REGISTRY[backend].default_entry]
    if not found:
        hint = suggest(entry, dict.fromkeys(kernel.name for kernel in kernels))
        if "<" not in entry and language_of(path) in ("c++", "cuda", "hip"):
            hint += (
                f" A template needs its arguments, as in '{entry}<float>', and a static function can't be overloaded."
            )
        raise TaskFailedError(Status.INVALID, f"{path} has no kernel '{entry}' that can be called. {hint}")
    if len(found) > 1:
        symbols = ", ".join(kernel.symbol for kernel in found)
        raise TaskFailedError(Status.INVALID, f"'{entry}' is overloaded in {path}. Set entry to one of: {symbols}.")
    return found[0]


def _canonical(name: str) -> str:
    """Spell alike the names that a programmer and a demangler give to one template instance."""
    return (
        _TEMPLATE_ARGUMENT.sub(lambda found: _canonical_argument(found[0].strip()), name).replace(" ", "").lstrip(":")
    )


def _canonical_argument(text: str) -> str:
    with contextlib.suppress(ExpressionError):
        return str(int(evaluate(_TYPE_OF_NUMBER.sub("", text), {"true": 1, "false": 0})))
    return dtype_of(text) or text
