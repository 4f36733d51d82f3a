"""What GCC and clang say about the loops that they did and didn't vectorise."""

import posixpath
import re

from kernelfarm.model.profile import Remark

# Each compiler refuses the other's. Both write to standard error, among the warnings.
FLAGS = (
    ("-fopt-info-vec-optimized-missed",),
    ("-Rpass=loop-vectorize", "-Rpass-missed=loop-vectorize", "-Rpass-analysis=loop-vectorize"),
)
_MOST_REMARKS = 200
# A remark goes on until the next line that has a place, or that introduces one.
_SAID = re.compile(
    r"^(?P<file>[^\n:]+):(?P<line>\d+):\d+: (?P<kind>optimized|missed|remark): +(?P<text>.*)\n"
    r"(?:(?![^\n:]+:\d+:|In file |[^\n:]+: In ).*\n)*",
    re.MULTILINE,
)
_OPTION = re.compile(r" \[-Rpass.*")


def split(log: str) -> tuple[str, list[Remark]]:
    """Return the rest of the log, and one remark for each loop in the user's files."""
    loops: dict[str, Remark] = {}
    # GCC names a loop and then gives its reason. clang gives its reasons and then names the loop.
    awaiting_reason, reason = None, ""
    for said in _SAID.finditer(log):
        place, text = f"{posixpath.normpath(said['file'])}:{said['line']}", _OPTION.sub("", said["text"])
        if text.startswith(("loop vectorized", "vectorized loop")):
            # A loop may have several copies. One that is vectorised outweighs the rest.
            if not (place in loops and loops[place].vectorised):
                loops[place] = Remark(place, True, text)
        elif text in ("couldn't vectorize loop", "loop not vectorized"):
            loops.setdefault(place, Remark(place, False, reason))
            awaiting_reason, reason = place, ""
        elif text.startswith("loop not vectorized: "):
            reason = reason or text.removeprefix("loop not vectorized: ")
        elif said["kind"] == "missed" and awaiting_reason and not loops[awaiting_reason].text:
            loops[awaiting_reason] = Remark(awaiting_reason, False, text.removeprefix("not vectorized: "))
    return _SAID.sub("", log), [each for each in loops.values() if not posixpath.isabs(each.place)][:_MOST_REMARKS]
