"""A real API server with its etcd, on loopback. It has no nodes, so it judges manifests and runs nothing."""

import contextlib
import json
import os
import secrets
import subprocess

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.deployment import free_port
from tests.support.processes import wait_until


class ApiServer:
    def __init__(self, folder):
        self._folder, self._port, self._token = folder, free_port(), secrets.token_hex(16)
        self.processes = []

    def start(self):
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._launch(
            f"etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls={store} --advertise-client-urls={store} "
            f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        )
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self._folder / "accounts.key").write_bytes(key)
        (self._folder / "tokens.csv").write_text(f"{self._token},test,test,system:masters\n")
        # No controller makes the default ServiceAccount that admission would look for.
        self._launch(
            f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={self._port} "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=192.0.2.0/24 "
            "--cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=test "
            "--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key "
            "--disable-admission-plugins=ServiceAccount"
        )

        def is_ready():
            assert all(each.poll() is None for each in self.processes), (self._folder / "log").read_text()
            has_port = "Serving securely" in (self._folder / "log").read_text()
            return has_port and self.kubectl("get", "--raw=/readyz").returncode == 0

        wait_until(is_ready, 120)

    def _launch(self, command):
        with (self._folder / "log").open("a") as log:
            self.processes.append(subprocess.Popen(command.split(), cwd=self._folder, stdout=log, stderr=log))

    def kubectl(self, *arguments, objects=()):
        access = [f"--server=https://127.0.0.1:{self._port}", f"--token={self._token}"]
        return subprocess.run(
            ["kubectl", *access, f"--certificate-authority={self._folder}/apiserver.crt", *arguments],
            input="\n".join(map(json.dumps, objects)),  # kubectl would validate a List by itself
            env={"PATH": os.environ["PATH"], "HOME": str(self._folder)},
            capture_output=True,
            text=True,
            timeout=60,
        )

    def create(self, *objects):
        done = self.kubectl("create", "--filename=-", objects=objects)
        assert done.returncode == 0, done.stderr

    def complaints(self, objects):
        """Return its errors and its warnings, from a dry run."""
        return self.kubectl("create", "--dry-run=server", "--validate=strict", "--filename=-", objects=objects).stderr


@contextlib.contextmanager
def api_server(folder):
    server = ApiServer(folder)
    try:
        server.start()
        yield server
    finally:
        for process in server.processes:
            process.kill()
            process.wait()
