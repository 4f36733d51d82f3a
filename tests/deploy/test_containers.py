"""The images, built by Buildah and run by Podman, alone and as the chart's pods. This needs root.

KFARM_TEST_LAST_RELEASE names a git revision whose images the upgrade starts from. Without it, they are this tree's.
"""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from kernelfarm.version import __version__
from tests.support.chart import of_kind, render
from tests.support.containers import Engine
from tests.support.deployment import ROOT
from tests.support.processes import kfarm, wait_until

pytestmark = [pytest.mark.containers, pytest.mark.needs("containers", "helm", "jq"), pytest.mark.timeout(1800)]
TARGETS, SAXPY = ("tracker", "device-server-cpu"), ROOT / "examples/saxpy/saxpy.toml"
CONFINED = "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--pull=never"
DATA, QUICK = "/var/lib/kernelfarm", ("--on=opencl", "--samples=3", "--wait-for-device=120")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with Engine(tmp_path_factory.mktemp("engine")).running() as engine:
        engine.make_base()
        for target in TARGETS:
            engine.build(target, __version__)
        yield engine


@pytest.fixture
def engine(built):
    yield built
    built.remove_containers()


@pytest.fixture
def keys(tmp_path):
    assert kfarm("keys", tmp_path / "keys").returncode == 0
    subprocess.run(["chown", "-R", "10001:10001", tmp_path / "keys"], check=True)
    return tmp_path / "keys"


def as_admin(engine, keys, *arguments):
    """Return the JSON of a command of this checkout's client."""
    engine.kfarm(
        "login", "grpcs://127.0.0.1:7420", f"--ca={keys}/ca.pem", "--token", (keys / "admin.token").read_text()
    )
    return json.loads(engine.kfarm(*arguments, "--json"))


def wait_for_tracker(engine, container):
    wait_until(lambda: "listening on" in engine.call("sh", "-c", f"podman logs {container} 2>&1"))


def assert_checked(run):
    assert {(each["status"], each["checked"], each["device"]["sandbox"]) for each in run["results"]} == {
        ("ok", True, "landlock+seccomp")
    }


@pytest.fixture(autouse=True)
def _own_logins(built, tmp_path):
    built.use_home(tmp_path / "home")


def test_a_farm_of_the_last_release_is_backed_up_upgraded_and_restored(engine, keys, tmp_path):
    """The containers are confined as Compose's are, and the steps are those of docs/farm/deployment.md."""

    def start(tag, volume):
        common = "run", "--detach", "--replace", *CONFINED, "--network=host", f"--volume={keys}:/keys:ro"
        engine.podman(
            *common, "--name=tracker", f"--volume={volume}:{DATA}", "--env=KFARM_KEYS=/keys", f"images/tracker:{tag}"
        )
        wait_for_tracker(engine, "tracker")
        variables = (
            "KFARM_TRACKER=grpcs://127.0.0.1:7420",
            "KFARM_CA=/keys/ca.pem",
            "KFARM_TOKEN_FILE=/keys/device.token",
        )
        engine.podman(
            *common, "--name=cpu", *(f"--env={each}" for each in variables), f"images/device-server-cpu:{tag}"
        )

    def old_client(*arguments):
        login = (
            "--env=KFARM_TOKEN_FILE=/keys/admin.token",
            f"--volume={keys}:/keys:ro",
            f"--volume={SAXPY.parent}:/k:ro",
        )
        where = "--tracker=grpcs://127.0.0.1:7420", "--ca=/keys/ca.pem", "--json"
        return json.loads(
            engine.podman("run", "--rm", "--network=host", *login, "images/tracker:old", *arguments, *where)
        )

    checkout = ROOT
    if release := os.environ.get("KFARM_TEST_LAST_RELEASE"):
        (checkout := tmp_path / "old").mkdir()
        engine.call("sh", "-c", 'git -C "$0" archive "$1" | tar -x -C "$2"', ROOT, release, checkout)
    for target in TARGETS:
        engine.build(target, "old", checkout)
    version = engine.podman("run", "--rm", "--network=none", "images/tracker:old", "--version")
    assert re.search(r"[\d.]+$", version)[0] in (checkout / "kernelfarm/version.py").read_text()
    start("old", "data")
    before = old_client("run", "/k/saxpy.toml", *QUICK)
    old_client("baseline", "save", "main", "/k/saxpy.toml", *QUICK)
    engine.podman("exec", "tracker", "kfarm", "backup", f"{DATA}/before")
    engine.podman("cp", f"tracker:{DATA}/before", backup := tmp_path / "before")
    engine.podman("rm", "--force", "cpu", "tracker")
    assert "is whole" in engine.kfarm("restore", "--check", backup)
    subprocess.run(["chown", "-R", "10001:10001", backup], check=True)
    volumes = f"--volume={backup}:/backup:ro", f"--volume=restored:{DATA}"
    engine.podman("run", "--rm", "--network=none", *volumes, f"images/tracker:{__version__}", "restore", "/backup")

    for volume in ("data", "restored"):
        start(__version__, volume)
        after = as_admin(engine, keys, "show", before["run"])
        assert [each["timing"]["samples_s"] for each in after["results"]] == [
            each["timing"]["samples_s"] for each in before["results"]
        ]
        assert_checked(
            as_admin(engine, keys, "regress", SAXPY, "--baseline=main", "--margin=0.9", "--budget=1", *QUICK)
        )
        for container in ("cpu", "tracker"):  # a worker that drains needs its tracker
            engine.podman("stop", "--time=60", container)
        assert engine.podman("inspect", "--format={{.State.ExitCode}}", "cpu", "tracker").split() == ["0", "0"]


def as_a_kubelet_would(volume, keys, folder):
    """Podman 4.3 has no fsGroup, and can't mount some of a Secret's items."""
    if not (secret := volume.get("secret")):
        return volume
    folder.mkdir()
    for item in secret.get("items") or [{"key": each.name, "path": each.name} for each in keys.iterdir()]:
        path = shutil.copy(keys / item["key"], folder / item["path"])
        os.chown(path, 0, 10001)
        path.chmod(secret["defaultMode"])
    return {"name": volume["name"], "hostPath": {"path": str(folder)}}


def test_the_charts_pods_run_a_checked_job(engine, keys, tmp_path):
    """They share one network, so the builder's probes move. It has the CPU's image, which can build LLVM IR."""
    objects = render(
        f"builder.image=images/device-server-cpu:{__version__}",
        f"workers.lockHostPath={tmp_path / 'locks'}",
        "image.pullPolicy=Never",
    )
    played = list(of_kind(objects, "PersistentVolumeClaim").values())
    played[0]["metadata"]["annotations"] |= {"volume.podman.io/uid": "10001", "volume.podman.io/gid": "10001"}
    for name, deployment in of_kind(objects, "Deployment").items():
        pod = deployment["spec"]["template"]["spec"]
        pod["volumes"] = [as_a_kubelet_would(each, keys, tmp_path / name) for each in pod["volumes"]]
        (container,) = pod["containers"]
        # Podman would publish the ports on the host, and probe them with a curl that the images lack.
        for key in ("ports", "startupProbe", "livenessProbe", "readinessProbe"):
            del container[key]
        container["env"] = [
            it if "value" in it else {"name": it["name"], "value": "node"} for it in container["env"] or ()
        ]
        moved = {"$(NODE_NAME)": "node", "kfarm-tracker": "127.0.0.1", "7422": "7423" if "builder" in name else "7422"}
        for old, new in moved.items():
            container["args"] = [each.replace(old, new) for each in container["args"]]
        # Podman 4.3 fails to remove an init container that runs only once.
        annotations = {"io.podman.annotations.init.container.type": "always"}
        deployment["metadata"]["annotations"] = deployment["spec"]["template"]["metadata"]["annotations"] = annotations
        played.append(deployment)
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(played))
    engine.podman("kube", "play", "--network=host", tmp_path / "pods.yaml")
    (tracker,) = re.findall(r"\S+-tracker$", engine.podman("ps", "--format={{.Names}}"), re.M)
    wait_for_tracker(engine, tracker)
    assert_checked(as_admin(engine, keys, "run", "op:relu", "--on=cpu,pool=cpu", *QUICK[1:]))
    engine.podman("exec", tracker, "kfarm", "backup", "/data/monday", "--data", "/data/tracker", "--keys", "/keys")
    engine.podman("cp", f"{tracker}:/data/monday", tmp_path / "monday")
    assert "is whole" in engine.kfarm("restore", "--check", tmp_path / "monday")
