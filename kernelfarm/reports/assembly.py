"""A compiler's listing, less all that changes without the code changing: comments, directives and labels' numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

SUFFIXES = (".s", ".ptx", ".spvasm")
_MOST_MNEMONICS = 8
_METADATA = re.compile(r"^\s*\.amdgpu_metadata$.*?\.end_amdgpu_metadata$", re.S | re.M)
# A # that is followed by a digit is an immediate on AArch64, and a ; that ends a line is PTX's.
_COMMENT = re.compile(r"(?:^|\s)(?://|#\s|#$|;\s|;$).*|^[#;].*")
_LOCAL_LABEL = re.compile(r"(?:\.L|\$L_)[\w$]+|\bBB\d+_\d+")
# PTX numbers its registers in order, and SPIR-V its results, so one more instruction would change all that follow.
_VIRTUAL = {".ptx": re.compile(r"(?<=%[a-z])\d+|(?<=%[a-z]{2})\d+"), ".spvasm": re.compile(r"^\d+:\s*|\b\d+(?=\()")}
_SPIRV_OPERAND, _SPIRV_WITH_LITERALS = re.compile(r" \d+\b"), ("Constant", "ExecutionMode", "TypeInt", "TypeFloat")
_SPIRV_ANNOTATION = re.compile(r"(?:Member)?(?:Name|Decorate)|Source\w*|Capability|Extension|Line")
_MNEMONIC = re.compile(r"(?:@!?%\w+\s+|\([^)]*\)\s+)?([A-Za-z][\w.:]*)(?=[\s;]|$)")


def instructions_in(path: str, listing: str) -> list[str]:
    suffix, found = PurePosixPath(path).suffix, []
    for line in _METADATA.sub("", listing).splitlines():
        code = " ".join(_LOCAL_LABEL.sub("label", _COMMENT.sub("", line.strip())).split())
        code = _VIRTUAL[suffix].sub("", code) if suffix in _VIRTUAL else code
        mnemonic = _mnemonic_of(code)
        if suffix == ".spvasm" and mnemonic not in _SPIRV_WITH_LITERALS:
            code = "" if _SPIRV_ANNOTATION.fullmatch(mnemonic) else _SPIRV_OPERAND.sub(" id", code)
        if mnemonic and code and not code.endswith(":"):
            found.append(code)
    return found


def changed_mnemonics(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, int, int]]:
    """Return those whose counts have moved the most, each with its count before and after."""
    was, now = (Counter(map(_mnemonic_of, side)) for side in (old, new))
    moved = sorted((each for each in was | now if was[each] != now[each]), key=lambda it: -abs(was[it] - now[it]))
    return [(each, was[each], now[each]) for each in moved[:_MOST_MNEMONICS]]


def _mnemonic_of(code: str) -> str:
    return found[1] if (found := _MNEMONIC.match(code)) else ""
