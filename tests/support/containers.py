"""Buildah and Podman, with a store and a network of their own, and no registry."""

import contextlib
import os
import secrets
import subprocess
from pathlib import Path

from tests.support.deployment import ROOT
from tests.support.processes import KFARM

BASE = "python:3.11-slim-bookworm"
_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# runc, since crun refuses some hosts' cgroups. Podman asks for rlimits that may be above the host's, and `kube play`
# has no option for others, so the containers keep those that they inherit.
_RUNTIME = """#!/bin/sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
for word; do
  case $last in
    --bundle) file=$word/config.json ;;
    --process) file=$word ;;
  esac
  last=$word
done
[ -z "$file" ] || { spec=$(jq 'del(.rlimits, .process.rlimits)' "$file") && printf %s "$spec" >"$file"; }
exec runc "$@"
"""
_SETTINGS = """
[containers]
log_driver = "k8s-file"
[engine]
runtime = "{folder}/runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{folder}/tmp"
"""
_STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n'


class Engine:
    def __init__(self, folder):
        self._folder, self._namespace = folder, f"kfarm-{secrets.token_hex(4)}"
        self._inside = "nsenter", f"--net=/run/netns/{self._namespace}"
        self._environment = dict(os.environ)
        (folder / "runc").write_text(_RUNTIME)
        (folder / "runc").chmod(0o755)
        for variable, text in (("CONTAINERS_CONF", _SETTINGS), ("CONTAINERS_STORAGE_CONF", _STORAGE)):
            (path := folder / variable.lower()).write_text(text.format(folder=folder))
            self._environment[variable] = str(path)

    def call(self, *command, exits=0, **options):
        done = subprocess.run(list(map(str, command)), env=self._environment, capture_output=True, text=True, **options)
        assert exits in (None, done.returncode), f"{command}: {done.stdout[-3000:]}{done.stderr[-3000:]}"
        return done.stdout.strip()

    def podman(self, *arguments, **options):
        """Its "host" network is the engine's own, which has only a loopback."""
        return self.call(*self._inside, "podman", *arguments, **options)

    def kfarm(self, *arguments, **options):
        """This checkout's client, in the containers' network."""
        return self.call(*self._inside, *KFARM, *arguments, **options)

    def use_home(self, folder):
        self._environment["KFARM_HOME"] = str(folder)

    def make_base(self):
        """Debian's own Python stands in for the Dockerfile's base, which is in a registry."""
        tree, packages = self._folder / "base.tar", "python3,python3-venv,python3-pip,ca-certificates"
        self.call("mmdebstrap", "--variant=minbase", f"--include={packages}", "bookworm", tree)
        container = self.call("buildah", "from", "scratch")
        self.call("buildah", "add", container, tree, "/")
        self.call("buildah", "add", container, _CA_BUNDLE, "/etc/ssl/host.crt")
        path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self.call("buildah", "config", f"--env={path}", "--env=PIP_CERT=/etc/ssl/host.crt", container)
        self.call("buildah", "commit", "--rm", container, BASE)
        tree.unlink()

    def build(self, target, tag, checkout=ROOT):
        options = "--pull-never", "--layers", "--isolation=chroot", "--network=host", f"--target={target}"
        # Buildah's cache ignores what a step has mounted, so it would give another checkout this one's code.
        options += ("--no-cache",) * (checkout != ROOT)
        dockerfile = Path(checkout, "deploy/containers/Dockerfile")
        self.call("buildah", "bud", *options, f"--file={dockerfile}", f"--tag=images/{target}:{tag}", checkout)

    def remove_containers(self):
        self.podman("pod", "rm", "--all", "--force", "--time=20")
        self.podman("rm", "--all", "--force", "--time=20")
        self.podman("volume", "rm", "--all", "--force")
        self.podman("secret", "rm", "--all")

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            self.call("ip", "netns", "add", self._namespace)
            stack.callback(self.call, "ip", "netns", "delete", self._namespace)
            self.call("ip", "-n", self._namespace, "link", "set", "lo", "up")
            stack.callback(self.podman, "rmi", "--all", "--force")
            yield self
