"""A tracker and workers as separate processes, on loopback."""

import functools
import re
import signal
import subprocess

import kernelfarm as kf
from kernelfarm.transport.logins import find_tracker
from tests.support.processes import start_kfarm, wait_until


class Cluster:
    def __init__(self, folder, secure=False, tls=True):
        folder.mkdir()
        self.folder, self.secure, self._tls = folder, secure, tls
        self.data = folder / "data"
        self.url = None
        self._processes = []
        self._farms = []
        self._tokens = {}

    def start(self, *arguments, env=None):
        log = self.folder / f"{len(self._processes)}-{arguments[0]}.log"
        with log.open("w") as stream:
            process = start_kfarm(*arguments, env=env, stdout=stream, stderr=stream)
        process.log = log
        self._processes.append(process)
        return process

    def wait_for_log(self, process, pattern):
        def found():
            alive = process.poll() is None
            match = re.search(pattern, process.log.read_text())
            assert match or alive, process.log.read_text()
            return match

        return wait_until(found)

    def tracker(self, *options, grace=0):
        """Start it, on its old port if it has had one."""
        listen = self.url.partition("://")[2] if self.url else "127.0.0.1:0"
        options = [*options, *["--insecure"] * (not self.secure), *["--no-tls"] * (not self._tls)]
        process = self.start("tracker", "--listen", listen, "--data", self.data, "--grace", grace, *options)
        self.url = self.wait_for_log(process, r"listening on (\S+)\n")[1]
        return process

    def metrics_url(self, process):
        return self.wait_for_log(process, r"metrics on (\S+)\n")[1]

    @property
    def address(self):
        return find_tracker(self.url, (), ca=self._ca)

    @functools.cached_property
    def admin(self):
        return self.connect((self.data / "admin.token").read_text()).access

    def token(self, role, name=None):
        if self.secure and (role, name) not in self._tokens:
            self._tokens[role, name] = self.admin.create_token(role, name).secret
        return self._tokens.get((role, name))

    def environment(self, role="user"):
        variables = {"KFARM_TRACKER": self.url, "KFARM_TOKEN": self.token(role), "KFARM_CA": self._ca}
        return {name: str(value) for name, value in variables.items() if value}

    def worker(self, role, *options, env=None, wait=True):
        env = self.environment(role.removesuffix("-server")) | (env or {})
        process = self.start(role, "--work-dir", self.folder / "work", *options, env=env)
        if wait:
            self.wait_for_log(process, "registered with")
        return process

    def builder(self, *options, **keys):
        return self.worker("builder", *options, **keys)

    def cpu_server(self, name, *options, **keys):
        return self.worker("device-server", "--backend", "cpu", "--name", name, *options, **keys)

    def connect(self, token=None, url=None):
        self._farms.append(kf.connect(url or self.url, token=token or self.token("user"), ca=self._ca))
        return self._farms[-1]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for farm in self._farms:
            farm.close()
        for process in self._processes:
            process.send_signal(signal.SIGCONT)
            process.send_signal(signal.SIGINT)
        for process in self._processes:
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                raise
        for process in self._processes:
            assert "Traceback" not in process.log.read_text(), process.log.read_text()

    @property
    def _ca(self):
        return self.data / "ca.pem" if self.secure and self._tls else None
