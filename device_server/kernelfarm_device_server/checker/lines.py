"""From an address in a CPU binary's code to a file and line, by its debug information."""

import bisect
import io
import itertools
import posixpath
from collections.abc import Sequence
from typing import Any

from elftools.elf.elffile import ELFFile

from kernelfarm.model.languages import CODE_START
from kernelfarm.model.text import from_bytes


def find_line(binary: bytes, offsets: Sequence[int]) -> str:
    """Return the first offset's that has one. A line of the user's is preferred to one in a system header."""
    lines = lines_at(binary, offsets)
    return min((lines[offset] for offset in offsets if offset in lines), key=posixpath.isabs, default="")


def lines_at(binary: bytes, offsets: Sequence[int], *, only_users: bool = False) -> dict[int, str]:
    """The offsets are from the symbol CODE_START. With `only_users`, a header's code counts as the line before it."""
    elf: Any = ELFFile(io.BytesIO(binary))
    (start,) = elf.get_section_by_name(".symtab").get_symbol_by_name(CODE_START)
    dwarf, lines, ordered, line = elf.get_dwarf_info(), dict[int, str](), sorted(offsets), ""
    for program in filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs())):
        is_dropped = is_first = True
        for row, following in itertools.pairwise(each.state for each in program.get_entries() if each.state):
            # The linker leaves the lines of a function that it has dropped at the address 0.
            is_dropped = row.address == 0 if is_first else is_dropped
            is_first = row.end_sequence
            if not (is_dropped or row.end_sequence):
                path = _path(program, row.file)
                line = line if only_users and (posixpath.isabs(path) or not row.line) else f"{path}:{row.line}"
                first, last = (bisect.bisect_left(ordered, it.address - start["st_value"]) for it in (row, following))
                lines |= dict.fromkeys(ordered[first:last] if line else (), line)
    return lines


def _path(program: Any, number: int) -> str:
    """DWARF 5 counts files and folders from 0. Before it, they count from 1, and the folder 0 is the working one."""
    is_new = program["version"] >= 5
    file = program["file_entry"][number if is_new else number - 1]
    folder = (program["include_directory"] if is_new else [b".", *program["include_directory"]])[file.dir_index]
    return posixpath.normpath(posixpath.join(from_bytes(folder), from_bytes(file.name)))
