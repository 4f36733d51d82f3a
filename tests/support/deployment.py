"""What the tests of deploy/ share. There is no container engine, so a container's command runs as a local process."""

import collections
import json
import os
import re
import shlex
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

import typer

import kernelfarm as kf
from kernelfarm.cli.main import make_app
from kernelfarm.worker.sandbox.policy import find_level
from tests.support.kernels import QUICK, assert_passes, write_waiter
from tests.support.processes import wait_until
from tests.support.stores import free_ports

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def free_port():
    return free_ports(1)[0]


def http_get(url, ca=None, token=None):
    """Return the status and the text, or None twice if nothing listens."""
    handlers = [urllib.request.ProxyHandler({})]
    handlers += [urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))] if ca else []
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urllib.request.build_opener(*handlers).open(request, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, None


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@dataclass
class Image:
    """What a stage of the Dockerfile declares."""

    env: dict = field(default_factory=dict)
    user: str = "root"
    entrypoint: list = field(default_factory=list)
    command: list = field(default_factory=list)
    steps: tuple = ()


def images():
    text = (DEPLOY / "containers/Dockerfile").read_text().replace("\\\n", "")
    stages = {}
    for word, rest in re.findall(r"^([A-Z]+) (.*)", text, re.M):
        if word == "FROM":
            parent, _, name = rest.split()
            image = stages[name] = Image(**vars(stages.get(parent, Image())))
        elif word == "ENV":
            image.env = image.env | dict(each.split("=", 1) for each in shlex.split(rest))
        elif word == "USER":
            image.user = rest
        elif word == "RUN":
            image.steps += (rest,)
        elif word in ("ENTRYPOINT", "CMD"):
            setattr(image, "command" if word == "CMD" else "entrypoint", json.loads(rest))
    return {name: image for name, image in stages.items() if image.command}


def assert_understood(arguments, variables):
    """A wrong option fails by itself, but a misspelt variable would only be ignored."""
    service = typer.main.get_command(make_app()).commands[arguments[0]]
    known = {"KFARM_TOKEN_FILE", *(option.envvar for option in service.params)}
    assert {name for name in variables if name.startswith("KFARM_")} <= known
    service.make_parser(typer.Context(service)).parse_args(list(arguments[1:]))


class Host:
    """Stands in for one container or machine: its folders are local ones, and its ports are free ones on loopback."""

    def __init__(self, rehearsal, folders, addresses=None):
        self._rehearsal, self._folders = rehearsal, folders
        self.ports = collections.defaultdict(free_port)
        # Other hosts' addresses, as this one writes them, and where they really are.
        self.addresses = addresses or {}

    def localize(self, text):
        def folder(found):
            mounts = [each for each in self._folders if Path(found[0]).is_relative_to(each)]
            assert mounts, f"{found[0]} is in none of {list(self._folders)}"
            return f"{self._folders[max(mounts, key=len)]}{found[0].removeprefix(max(mounts, key=len))}"

        if found := re.fullmatch(r"(--tracker=)?(grpcs://.*)", text):
            return f"{found[1] or ''}{self.addresses[found[2]]}"
        # A port of five digits is already a real one, of the test's.
        text = re.sub(r"(0\.0\.0\.0|127\.0\.0\.1):(\d{1,4})\b", lambda at: f"127.0.0.1:{self.ports[int(at[2])]}", text)
        return re.sub(r"(?<![^\s=])/[\w./$-]+", folder, text)

    def start(self, command, variables, as_they_are=None, launcher=()):
        if command[:2] == ["tini", "--"]:
            command = command[2:]
        if command[0] == "kfarm":
            assert_understood(command[1:], variables)
        variables = {name: self.localize(value) for name, value in variables.items() if "PATH" not in name}
        return self._rehearsal.start([*launcher, *map(self.localize, command)], variables | (as_they_are or {}))

    def url(self, port):
        return f"grpcs://127.0.0.1:{self.ports[port]}"

    def dashboard_statuses(self, port, keys):
        """Return the answers to a stranger and to the admin."""
        url, tokens = f"https://127.0.0.1:{self.ports[port]}/devices", (None, (keys / "admin.token").read_text())
        return [http_get(url, keys / "ca.pem", token)[0] for token in tokens]


class Rehearsal:
    """The processes of one deployment. They get none of the tests' KFARM_ variables."""

    def __init__(self, folder):
        self._folder, self._processes = folder, []
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("KFARM_", "AWS_"))
        }
        self._environment |= {"KFARM_HOME": str(folder / "home"), "no_proxy": "127.0.0.1"}
        self._environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def folder(self, name):
        (path := self._folder / name.strip("/")).mkdir(parents=True, exist_ok=True)
        return path

    def start(self, command, variables):
        log = self._folder / f"{len(self._processes)}.log"
        with log.open("w") as stream:
            process = subprocess.Popen(command, env=self._environment | variables, stdout=stream, stderr=stream)
        process.log = log
        self._processes.append(process)
        return process

    def wait(self, condition):
        """Fail at once, with its words, if a process has failed."""

        def holds():
            for process in self._processes:
                assert not process.poll(), f"{process.args}: {process.log.read_text()}"
            return condition()

        return wait_until(holds)

    def finish(self, process):
        assert process.wait(60) == 0, process.log.read_text()

    def run_a_job_through_a_drain(self, url, keys, servers, on="cpu"):
        """Stop the servers in the middle of a job, as their manager would, and return its result."""
        gate = self._folder / "gate"
        with kf.connect(url, token=(keys / "admin.token").read_text(), ca=keys / "ca.pem") as farm:
            run = farm.submit(write_waiter(self._folder, gate), on=on, wait_for_device=60, **QUICK)
            self.wait(lambda: any("the first launch" in job.reason for job in farm.status().pending))
            assert {worker.sandbox for worker in farm.status().workers} == {find_level("auto")}
            for server in servers:
                server.terminate()
            self.wait(lambda: all("draining" in server.log.read_text() for server in servers))
            gate.touch()
            (result,) = run.wait()
        assert_passes(result)
        assert result.attempts == 1
        for server in servers:
            self.finish(server)
        return result

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self._processes:
            process.kill()
            process.wait()
        for process in self._processes:
            assert "Traceback" not in process.log.read_text(), process.log.read_text()
