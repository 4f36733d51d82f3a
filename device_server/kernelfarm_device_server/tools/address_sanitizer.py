"""AddressSanitizer and UBSan. Their checks are compiled into the kernel, and stop the runner at the first fault."""

import re
from collections.abc import Iterable, Sequence

from kernelfarm.model.instruments import users_path
from kernelfarm.worker.supervisor import Supervised
from kernelfarm_device_server.tools import SanitizerPass, tool_failure
from kernelfarm_device_server.tools.installed import find_library

NAME = "AddressSanitizer with UBSan"
# Each sanitizer adds its process's id.
LOG = "sanitizer.log"
# Python never frees everything. Other faults, such as a touch of a guard page, are left to the runner's own handler.
_OPTIONS = f"log_path={LOG}:detect_leaks=0:detect_stack_use_after_return=1:allocator_may_return_null=1:handle_segv=0"
_ADDRESS_FAULT = re.compile(r"ERROR: AddressSanitizer: (.*?)(?: on (?:unknown )?(?:address )?0x| \(|:|$)", re.MULTILINE)
_UNDEFINED = re.compile(r"^(.*?:\d+)(?::\d+)?: runtime error: (.*)", re.MULTILINE)
_ACCESS = re.compile(r"^(READ|WRITE) of size (\d+)", re.MULTILINE)
_VARIABLE = re.compile(r"'(.+)'(?: \(line \d+\))? <== Memory access|global variable '([^']+)'")
_FRAME = re.compile(r"^ +#\d+ 0x\w+ in .* (\S+?):(\d+)(?::\d+)?$", re.MULTILINE)
# The bytes on either side of a job's buffer are poisoned. It has no name for an access that only ends in poison.
_FAULTS = {
    "use-after-poison": "an access just outside a buffer",
    "unknown-crash": "an access that is partly out of bounds",
}


def passes(binaries: Iterable[bytes]) -> list[SanitizerPass]:
    """GCC's binaries name the release of the library that they need. clang's leave it to the process."""
    every = list(binaries)
    if not any(b"__asan_init" in each for each in every):
        raise tool_failure(NAME, "the compiler left its checks out.")
    named = (found[0].decode() for each in every if (found := re.search(rb"libasan\.so\.\d+", each)))
    # It must be the first library, and can catch a C++ exception only if it finds C++'s own at the start.
    libraries = next(named, find_library("libasan")), find_library("libubsan"), "libstdc++.so.6"
    variables: dict[str, str | None] = {
        "LD_PRELOAD": " ".join(filter(None, libraries)),
        "ASAN_OPTIONS": _OPTIONS,
        "UBSAN_OPTIONS": f"log_path={LOG}:print_stacktrace=1",
    }
    return [SanitizerPass(NAME, Supervised((), variables), {"sanitizer.txt": f"{LOG}.*"}, read)]


def read(report: str, paths: Sequence[str]) -> list[str]:
    frames = (f"{path}:{line}" for file, line in _FRAME.findall(report) if (path := users_path(file, paths)))
    place = next(frames, "")
    if undefined := _UNDEFINED.search(report):
        return [f"{place or undefined[1]}: undefined behaviour: {re.sub(r'0x[0-9a-f]{6,}', '...', undefined[2])}"]
    if not (fault := _ADDRESS_FAULT.search(report)):
        if "Sanitizer" in report and "ERROR" in report:
            raise tool_failure(NAME, report.strip().splitlines()[0][:300])
        return []
    words = [_FAULTS.get(fault[1], fault[1])]
    words += [f"a {access[1].lower()} of {access[2]} bytes"] if (access := _ACCESS.search(report)) else []
    words += [f"at '{variable[1] or variable[2]}'"] if (variable := _VARIABLE.search(report)) else []
    return [f"{place or 'the kernel'}: {', '.join(words)}"]
