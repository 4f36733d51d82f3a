"""The units. No systemd runs them: their commands are started here, with their variables and system call filters."""

import collections
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernelfarm.worker.settings import DEFAULT_LOCK_DIR
from tests.support.deployment import DEPLOY, ROOT, Host, assert_understood, output_of
from tests.support.processes import kfarm

pytestmark = pytest.mark.needs("systemd")

FILES = DEPLOY / "systemd"
UNITS = FILES / "etc/systemd/system"
SERVICES = ("tracker", "builder", "device-server")


def read_unit(service):
    """Return each key's values."""
    name, unit = f"kfarm-{service}.service", collections.defaultdict(list)
    text = (UNITS / name).read_text() + (UNITS / "kfarm-.service.d/common.conf").read_text()
    specifiers = {"%n": name, "%t": "/run", "%S": "/var/lib", "%C": "/var/cache"}
    for key, value in re.findall(r"^(\w+)=(.*)", re.sub("%.", lambda found: specifiers[found[0]], text), re.M):
        unit[key].append(value)
    return unit


def variables_of(unit, comment=""):
    own = dict(each.split("=", 1) for line in unit["Environment"] for each in shlex.split(line))
    (file,) = unit["EnvironmentFile"]
    return own | dict(re.findall(rf"^{comment}(\w+)=(.*)", (FILES / file.lstrip("/")).read_text(), re.M))


def allowed_calls(names):
    listing = output_of("systemd-analyze", "syscall-filter")
    groups = dict(re.findall(r"^(@\S+)\n((?: +.*\n)+)", listing, re.M))
    while group := next((name for name in names if name.startswith("@")), None):
        names = {*names, *re.findall(r"^ +([@\w-]+)$", groups[group], re.M)} - {group}
    return ",".join(names)


def test_systemd_finds_no_fault_and_makes_the_users_and_the_lock_folder(tmp_path):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    for program in ("opt/kernelfarm/bin/kfarm", "bin/rm"):
        (tmp_path / program).parent.mkdir(parents=True)
        (tmp_path / program).touch(0o755)
    (tmp_path / "etc/systemd/system/sysinit.target").write_text("[Unit]\nDefaultDependencies=no\n")
    names = [f"kfarm-{service}.service" for service in SERVICES]
    done = subprocess.run(["systemd-analyze", f"--root={tmp_path}", "verify", *names], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")  # an unknown key is only a warning

    as_root = ["unshare", "--map-root-user"] if tmp_path.stat().st_uid else []
    output_of(*as_root, "systemd-sysusers", f"--root={tmp_path}")
    output_of(*as_root, "systemd-tmpfiles", f"--root={tmp_path}", "--create")
    users = dict(re.findall(r"^(.*?):x:(\d+)", (tmp_path / "etc/passwd").read_text(), re.M))
    assert len({users[read_unit(service)["User"][0]] for service in SERVICES} - {"0"}) == 3
    assert re.search(r"^render:.*:kfarm-device$", (tmp_path / "etc/group").read_text(), re.M)
    assert (tmp_path / DEFAULT_LOCK_DIR.relative_to("/")).stat().st_mode & 0o7777 == 0o1777


@pytest.mark.parametrize("service", SERVICES)
def test_the_examples_in_comments_are_real_variables(service):
    assert_understood([service], variables_of(read_unit(service), comment="#?"))


@pytest.mark.parametrize("service", SERVICES[1:])
def test_a_worker_has_time_to_drain_and_shares_the_hosts_lock(service):
    unit = read_unit(service)
    assert int(*unit["TimeoutStopSec"]) > int(variables_of(unit)["KFARM_DRAIN_TIMEOUT"])
    assert (unit["KillMode"], unit["PrivateTmp"], unit["ReadWritePaths"]) == (["mixed"], [], [str(DEFAULT_LOCK_DIR)])


@pytest.mark.needs("cc", "sandbox")
def test_their_commands_make_a_farm(rehearsal):
    keys = rehearsal.folder("/etc/kernelfarm/keys")
    assert kfarm("keys", keys).returncode == 0
    addresses, started = {}, {}
    for service in SERVICES:
        unit, credentials = read_unit(service), f"/run/credentials/kfarm-{service}.service"
        paths = [f"/var/lib/{name}" for name in unit["StateDirectory"]]
        paths += [f"/var/cache/{name}" for name in unit["CacheDirectory"]]
        host = Host(rehearsal, {path: rehearsal.folder(path) for path in (credentials, *paths)}, addresses)
        for name, source in (each.split(":") for each in unit["LoadCredential"]):
            shutil.copy(keys / Path(source).relative_to("/etc/kernelfarm/keys"), rehearsal.folder(credentials) / name)
        calls = allowed_calls(" ".join(unit["SystemCallFilter"]).split())
        command = shlex.split(unit["ExecStart"][0].removeprefix("/opt/kernelfarm/bin/"))
        started[service] = host.start(
            command,
            variables_of(unit),
            {"KFARM_LOCK_DIR": str(rehearsal.folder("locks"))},
            launcher=[sys.executable, ROOT / "tests/support/syscall_filter.py", calls],
        )
        addresses.setdefault("grpcs://localhost:7420", host.url(7420))
    rehearsal.wait(lambda: "listening on" in started["tracker"].log.read_text())
    rehearsal.run_a_job_through_a_drain(*addresses.values(), keys, [started["device-server"]])
