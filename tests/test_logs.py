import json
import logging
import subprocess
import sys

from kernelfarm.logs import JsonFormatter, TextFormatter

FORGERY = "x\n2030-01-01 00:00:00,000 INFO forged\r\x1b[2K\x85\u2028\ud800"


def record(message, error=None, **extra):
    trace = error and (type(error), error, None)
    return logging.getLogger("kernelfarm.x").makeRecord(
        "kernelfarm.x", logging.INFO, "", 0, "%s", (message,), trace, extra=extra
    )


def test_text_has_the_extra_fields_after_the_message():
    assert TextFormatter().format(record("listening on grpc://a:1")).endswith(" INFO listening on grpc://a:1")
    assert TextFormatter().format(record("ended", job="j1", user="a run=2")).endswith(' ended job=j1 user="a run=2"')


def test_no_text_can_forge_a_record():
    first, *rest = TextFormatter().format(record(FORGERY, ValueError(FORGERY), job=FORGERY)).splitlines()
    assert first.isprintable()
    assert rest
    assert all(line.startswith("  | ") and line.isprintable() for line in rest)


def test_json_is_one_line_whatever_it_holds():
    line = JsonFormatter().format(record(FORGERY, ValueError("why"), job=FORGERY, tries=2, level="forged"))
    assert line.isascii()
    assert line.isprintable()
    read = json.loads(line)
    assert (read["message"], read["job"], read["tries"], read["level"]) == (FORGERY, FORGERY, 2, "info")
    assert read["exception"] == "ValueError: why"
    assert json.loads(JsonFormatter().format(record("timed", wait=float("nan"))))["wait"] == "nan"


def test_debug_leaves_libraries_quiet_and_a_crash_is_a_record():
    code = """
import logging
from kernelfarm.logs import *
start_logging(LogFormat.JSON, LogLevel.DEBUG)
logging.getLogger("botocore").debug("a credential")
logging.getLogger("kernelfarm_tracker.engine").debug("a detail")
1 / 0
"""
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()
    detail, crash = map(json.loads, lines)
    assert detail["message"] == "a detail"
    assert "ZeroDivisionError" in crash["exception"]
