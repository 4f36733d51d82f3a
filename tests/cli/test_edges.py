"""Whatever goes wrong around a command gets one clear line, and never the exit status of a failed job."""

import json
import os
import subprocess

import pytest

from tests.support.kernels import write_waiter
from tests.support.processes import KFARM, kfarm

ESCAPE = "\x1b]0;title\x07\x1b[2J"


def assert_one_line(done, *statuses):
    assert (done.returncode in statuses, len(done.stderr.splitlines())) == (True, 1), done.stderr
    assert "fault of its own" not in done.stderr


@pytest.mark.parametrize("command", ["ops", "ops --json", "schema", "--help"])
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-", "pipe"])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_standard_output_that_takes_nothing(monkeypatch, command, redirection, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reader, writer = os.pipe()
    os.close(reader)
    line = ["sh", "-c", f'exec "$@" {redirection.replace("pipe", "")}', "-", *KFARM, *command.split()]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert_one_line(done, 3)
    assert "standard output" in done.stderr


def nested(depth):
    return '[["a", ' * depth + '"int32"' + "]]" * depth


@pytest.mark.parametrize(
    "text",
    [
        "flops = " + "[" * 2000 + "]" * 2000,
        "flops = " + "9" * 5000,
        f'flops = "{"9" * 5000}"',
        "defines.N = 0x" + "f" * 5000,
        'name = "k\\n1 of 1 passed"',
        f"args.s = {{ dtype = {nested(150)}, shape = [1] }}",
        f"{json.dumps(ESCAPE)} = 1",
    ],
    ids=["lists", "digits", "arithmetic", "hexadecimal", "lines", "structs", "escapes"],
)
@pytest.mark.usefixtures("farm")
def test_an_absurd_manifest(tmp_path, text):
    (tmp_path / "k.c").write_text("void k(void) {}")
    (tmp_path / "k.toml").write_text(f'{text}\nlaunch = [{{ source = "k.c", entry = "k" }}]')
    assert_one_line(done := kfarm("run", tmp_path / "k.toml"), 2)
    assert "\x1b" not in done.stderr
    assert "sys." not in done.stderr


@pytest.mark.needs("cc")
@pytest.mark.usefixtures("farm")
def test_the_deepest_struct_runs_and_the_next_is_refused(tmp_path):
    (tmp_path / "k.c").write_text("void k(int *s) { *s = 1; }")
    for depth, status in ((32, 0), (33, 2)):
        (tmp_path / "k.toml").write_text(
            f'args.s = {{ dtype = {nested(depth)}, shape = [1], role = "out" }}\n'
            'launch = [{ source = "k.c", entry = "k", args = ["s"] }]'
        )
        done = kfarm("compare", tmp_path / "k.toml", tmp_path / "k.toml", "--on=cpu", "--margin=0.9")
        assert (done.returncode, "up to 32 deep" in done.stderr) == (status, bool(status)), done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "x" * 300],
        ["init", "x" * 300],
        ["run", f"{ESCAPE}.toml"],
        *([command, os.fsdecode(b"caf\xe9")] for command in ("show", "history", "drain")),
        ["run", "op:relu", os.fsdecode(b"--on=caf\xe9")],
    ],
)
@pytest.mark.usefixtures("farm")
def test_an_absurd_argument(tmp_path, arguments):
    assert_one_line(done := kfarm(*arguments, cwd=tmp_path), 2, 3)
    assert "\x1b" not in done.stderr


def test_a_damaged_home_or_compiler_variable(tmp_path):
    own = {"KFARM_HOME": str(tmp_path)}
    assert_one_line(done := kfarm("devices", env=own | {"CC": "gcc 'x"}), 2, 3)
    assert "$CC has a quote" in done.stderr
    (tmp_path / "farm/farm.lock").unlink()
    (tmp_path / "farm/farm.lock").mkdir()
    assert_one_line(kfarm("devices", env=own), 2, 3)
    login = {"url": None, "role": "user", "token": None, "ca": None}
    (tmp_path / "logins.json").write_text(json.dumps({"schema": 1, "logins": [login]}))
    assert_one_line(done := kfarm("devices", env=own), 2)
    assert "logins.json" in done.stderr


@pytest.mark.usefixtures("farm")
def test_a_build_overwrites_only_what_it_wrote(tmp_path):
    command = ("build", write_waiter(tmp_path), "-o", tmp_path, "--target")
    assert [
        kfarm(*command, f"llvm -mcpu={cpu} -mtriple=x86_64-linux-gnu").returncode for cpu in ("x86-64", "znver3")
    ] == [0, 0]
    (tmp_path / "waiter.s").write_text("my own work")
    assert_one_line(kfarm(*command, "llvm"), 2)
    assert (tmp_path / "waiter.s").read_text() == "my own work"
