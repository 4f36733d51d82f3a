"""NVIDIA's compute-sanitizer: memcheck, and then racecheck. Its manual shows the forms of its log."""

import re
from collections.abc import Iterator, Sequence

from kernelfarm.model.instruments import users_path
from kernelfarm.worker.sandbox.policy import Allowances
from kernelfarm.worker.supervisor import Supervised
from kernelfarm_device_server.tools import MOST_FINDINGS, SanitizerPass, tool_failure
from kernelfarm_device_server.tools.installed import COMPUTE_SANITIZER, Installed

_PREFIX = "========= "
_TOOLS = {
    # Without padding, an overrun could land in the next allocation. A binding's look-ups are no errors of the kernel's.
    "memcheck": ("--padding", "1024", "--report-api-errors", "no"),
    "racecheck": ("--racecheck-report", "analysis"),
}
_SUMMARY = re.compile(r"(?:ERROR|RACECHECK) SUMMARY: (\d+) (?:error|hazard)")
_COMPLAINT = re.compile(r"\b(error|warning)\b.*:", re.IGNORECASE)
# Where device code was: its function and offset, and with line information its file and line.
_CODE = re.compile(r"(?:\bat |Device Frame: ?)(?P<function>\S.*?)[+:]0x[0-9a-f]+(?: in (?P<file>.+?):(?P<line>\d+))?")
_RACE = re.compile(r"(?:\w+: )?Race reported between (\w+) access.* and (\w+) access", re.DOTALL)
_DETAIL = re.compile(r"Address 0x\w+ is (.*)")


def passes(installed: Installed) -> list[SanitizerPass]:
    common = ("--strip-paths", "no", "--show-backtrace", "device", "--target-processes", "application-only")
    # torch would otherwise cut its tensors out of a few large allocations, inside which nothing is out of bounds.
    variables: dict[str, str | None] = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return [
        SanitizerPass(
            f"{COMPUTE_SANITIZER}'s {tool}",
            Supervised(
                (installed.path, "--tool", tool, *own, *common, "--log-file", f"{tool}.txt"),
                variables,
                allowances=Allowances(installed.folders),
            ),
            {f"{tool}.txt": f"{tool}.txt"},
            read,
        )
        for tool, own in _TOOLS.items()
    ]


def read(log: str, paths: Sequence[str]) -> list[str]:
    """Only a summary of no errors, with no complaint beside it, is a pass."""
    records = list(_records_in(log))
    # Every thread repeats a fault, so each is given once for each place.
    findings = dict.fromkeys(_describe(each, paths) for each in records if _CODE.search(each) or "by thread" in each)
    if findings:
        return list(findings)[:MOST_FINDINGS]
    summaries = [int(found[1]) for each in records if (found := _SUMMARY.match(each))]
    others = [each.partition("\n")[0] for each in records if not _SUMMARY.match(each)]
    if complaints := [each for each in others if _COMPLAINT.search(each)]:
        raise tool_failure(COMPUTE_SANITIZER, " ".join(dict.fromkeys(complaints))[:1000])
    if not summaries:
        raise tool_failure(COMPUTE_SANITIZER, "its log has no summary.")
    return [f"the kernel: {others[-1] if others else 'see its log'}"] if any(summaries) else []


def _records_in(log: str) -> Iterator[str]:
    """A record is a line, with the indented ones below it."""
    text = "\n".join(line.removeprefix(_PREFIX) for line in log.splitlines() if line.startswith(_PREFIX))
    return (each for each in re.split(r"\n(?=\S)", text) if each)


def _describe(record: str, paths: Sequence[str]) -> str:
    code = list(_CODE.finditer(record))
    own = [f"{path}:{each['line']}" for each in code if (path := users_path(each["file"] or "", paths))]
    places = own or [each["function"] for each in code] or ["the kernel"]
    if race := _RACE.match(record):
        return f"{' and '.join(dict.fromkeys(places))}: {race[1]}-{race[2].lower()} race in shared memory"
    what = re.sub(r" at \S.*", "", record.partition("\n")[0])
    return f"{places[0]}: {what}" + (f", {detail[1]}" if (detail := _DETAIL.search(record)) else "")
