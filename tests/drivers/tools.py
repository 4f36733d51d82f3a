"""Stands in for ncu, compute-sanitizer and rocprofv3, by the name that it is run under.

Each takes only options that its manual has, starts its target, and then leaves the report that the test has put beside
the test driver's settings. ncu reads reports with the real program.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

CARD = Path(os.environ["TEST_GPU"]).parent
TOOL = Path(sys.argv[0]).name
_ROCPROF_COLUMNS = (
    "Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size Kernel_Id Kernel_Name Workgroup_Size "
    "LDS_Block_Size Scratch_Size VGPR_Count SGPR_Count Counter_Name Counter_Value Start_Timestamp End_Timestamp"
)


def run_target(options):
    """Return the options, and the calls that the target has made of the driver."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in options.split():
        parser.add_argument(f"--{name}")
    parser.add_argument("target", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    with (CARD / "commands").open("a") as commands:
        print(TOOL, *sys.argv[1 : -len(given.target)], file=commands)
    if (CARD / "broken").exists():
        sys.exit(255)
    target = subprocess.Popen(given.target[given.target[0] == "--" :], close_fds=False)
    target.wait()
    calls = (line.split() for line in (CARD / "calls").read_text().splitlines())
    return given, [call for pid, call in calls if pid == str(target.pid)]


def ncu():
    if "--import" in sys.argv:
        os.execv(real := (CARD / "real-ncu").read_text(), [real, *sys.argv[1:]])
    given, calls = run_target(
        "section clock-control cache-control profile-from-start launch-count target-processes import-source "
        "source-folders log-file export"
    )
    Path(given.log_file).write_text((CARD / "ncu.log").read_text() if (CARD / "ncu.log").exists() else "")
    if (CARD / "report").exists() and "launch" in calls[calls.index("profiler_start") : calls.index("profiler_stop")]:
        shutil.copyfile(CARD / "report", given.export)


def compute_sanitizer():
    given, _ = run_target(
        "tool padding report-api-errors racecheck-report strip-paths show-backtrace target-processes log-file"
    )
    clean = "ERROR SUMMARY: 0 errors"
    if given.tool == "racecheck":
        clean = "RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"
    said = path.read_text() if (path := CARD / given.tool).exists() else clean
    Path(given.log_file).write_text("".join(f"========= {line}\n" for line in ["COMPUTE-SANITIZER", *said.split("\n")]))


def rocprofv3():
    """Every launch gets a row for each counter. Only the one between the last two marks has the test's values."""
    given, calls = run_target("input output-format output-directory output-file")
    values = dict(line.split() for line in (CARD / "counters").read_text().splitlines())
    counters = Path(given.input).read_text().removeprefix("pmc:").split()
    if not values.keys() >= set(counters):
        sys.exit(1)
    pairs = zip(calls, [*calls[1:], ""], strict=True)
    kernels = ["kf_block" if after in ("block", "mark") else "saxpy" for call, after in pairs if call == "launch"]
    (folder := Path(given.output_directory, "pmc_1")).mkdir(parents=True)
    with (folder / f"{given.output_file}_counter_collection.csv").open("w") as file:
        writer = csv.DictWriter(file, _ROCPROF_COLUMNS.split(), restval=1, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for number, kernel in enumerate(kernels, 1):
            for name in counters:
                value = float(values[name]) if number == len(kernels) - 1 else 7.0
                row = {"Dispatch_Id": number, "Kernel_Name": kernel, "Counter_Name": name, "Counter_Value": value}
                writer.writerow(row | {"End_Timestamp": 5000})


{"ncu": ncu, "compute-sanitizer": compute_sanitizer, "rocprofv3": rocprofv3}[TOOL]()
