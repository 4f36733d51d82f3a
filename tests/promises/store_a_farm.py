"""Makes the stored farm of a new format: python -m tests.promises.store_a_farm tests/promises/format_N

That folder needs a copy of the last format's benchmarks. A farm that has been released is never made again.
Its tokens open nothing but itself. It has no CA, whose key would have to be committed.
"""

import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.processes import kfarm

# Keeps this host's kernel and boot id out of the results.
DISGUISE = """
import platform
from kernelfarm.worker import host
platform.release, host.host_id = lambda: "6.1.0", lambda: "0" * 12
"""


def do(*arguments, exits=0, **options):
    done = kfarm(*arguments, **options)
    assert done.returncode == exits, done.stdout + done.stderr
    return done.stdout


def log_in(cluster, name):
    do(*shlex.split(cluster.admin.create_token("user", name).line)[1:])


def fill(cluster, benchmarks, scratch):
    def run(command, commit, exits=0):
        revision = {"KFARM_COMMIT": commit * 40, "KFARM_BRANCH": "main"}
        do(*command.split(), "--samples=3", "--warmup=1", cwd=benchmarks, env=revision, exits=exits)

    log_in(cluster, "ada")
    cluster.admin.revoke(cluster.admin.create_token("user", "bob").token.id)
    cluster.admin.set_quota("ada", devices=2, jobs=50, priority=3)
    run(f"run twice.toml -s n=4,8 --label nightly=yes --save {scratch}/arrays", "a")
    run("run twice.toml wrong.toml broken.toml", "b", exits=1)
    run("baseline save main twice.toml", "c")
    run("compare twice.toml slow.toml", "d", exits=1)
    run("run op:copy", "e")
    run("tune headers.toml -D SCALE=1,2,3 --margin 0.5", "e")
    run("baseline save headers headers.toml", "e")
    run("run twice.toml --on site=later --wait-for-device 600 --priority 2 --detach", "f")
    cluster.admin.drain("maker")


def describe():
    """Return what a user sees of the farm. Every later release must show all of it."""
    runs = json.loads(do("runs", "--json"))["runs"]
    shown = [json.loads(kfarm("show", each["run"], "--json").stdout) for each in runs]
    baselines = [json.loads(do("baseline", "show", name, "--json")) for name in ("main", "headers")]
    return {
        "runs": runs,
        "shown": shown,
        "baselines": baselines,
        "history": json.loads(do("history", "twice", "--json")),
    }


def store(folder, scratch):
    os.environ.update(KFARM_HOME=str(scratch / "home"), KFARM_LOCK_DIR=str(scratch / "locks"))
    (disguise := scratch / "disguise").mkdir()
    (disguise / "sitecustomize.py").write_text(DISGUISE)
    with Cluster(scratch / "other", secure=True) as other:  # for a login that has a CA
        other.tracker()
        log_in(other, "grace")
    with Cluster(scratch / "cluster", secure=True, tls=False) as cluster:
        cluster.tracker()
        cluster.builder("--name=maker")
        # With one core it is a model of its own, so the tests meet an absent one even on this host.
        options = "--cpus", min(os.sched_getaffinity(0)), "--label=rack=3", "--allow-read", disguise
        cluster.cpu_server("lab", *options, env={"PYTHONPATH": str(disguise)})
        fill(cluster, shutil.copytree(folder / "benchmarks", scratch / "benchmarks"), scratch)
        (folder / "seen.json").write_text(json.dumps(describe(), separators=(",", ":")) + "\n")
        do("backup", folder / "backup", "--data", cluster.data)
    shutil.copytree(cluster.data, folder / "data")
    shutil.copy(scratch / "home/logins.json", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        store(Path(sys.argv[1]).absolute(), Path(temporary))
