"""The batch scripts, on a real Slurm. Its GPUs are only entries in its books."""

import psutil
import pytest

from kernelfarm.worker.host import cores_by_topology
from tests.support import drivers
from tests.support.cluster import Cluster
from tests.support.deployment import DEPLOY
from tests.support.kernels import QUICK, assert_passes, run_one, single, write_waiter
from tests.support.processes import wait_until
from tests.support.slurm import one_node_slurm

pytestmark = pytest.mark.needs("slurm", "cc", "two cores")

DEVICE_SERVER, BUILDER = DEPLOY / "slurm/device-server.sbatch", DEPLOY / "slurm/builder.sbatch"
WITNESS = """#define _GNU_SOURCE
#include <sched.h>
#include <stdlib.h>
#include <string.h>
void k(int *out) {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    out[0] = CPU_COUNT(&cores);
    out[1] = sched_getcpu();
    out[2] = atoi(getenv("CUDA_VISIBLE_DEVICES"));
    out[3] = atoi(getenv("ROCR_VISIBLE_DEVICES"));
    out[4] = strcmp(getenv("CUDA_DEVICE_ORDER"), "PCI_BUS_ID");
}"""


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("slurm") / "cluster", secure=True) as cluster, one_node_slurm() as slurm:
        cluster.tracker()
        slurm.cluster, slurm.farm = cluster, cluster.connect()
        yield slurm


@pytest.fixture
def site(_site):
    yield _site
    _site.cancel_all()


def start_server(site, *slurm_options, options=("--backend=cpu",), env=None):
    return site.submit(*slurm_options, DEVICE_SERVER, *options, env=site.cluster.environment("device") | (env or {}))


def start_builder(site, env=None):
    return site.submit(BUILDER, env=site.cluster.environment("builder") | (env or {}))


def hold_a_job(site, tmp_path):
    """Return a server's Slurm job, and a run that stays on it until the gate opens."""
    builder, server = start_builder(site), start_server(site)
    run = site.farm.submit(write_waiter(tmp_path, tmp_path / "gate"), timeout=170, wait_for_device=120, **QUICK)
    wait_until(lambda: any("the first launch" in job.reason for job in site.farm.status().pending))
    site.run("scancel", "--batch", "--signal=TERM", builder)
    assert site.wait_for_end(builder) == ("COMPLETED", "0:0")
    return server, run


def test_kernels_get_only_the_cores_and_gpus_of_their_own_task_of_an_array(site):
    builder = site.cluster.builder()
    array = start_server(site, "--array=0-1", "--gpus=1", env={"KFARM_LABEL": "rack=3"})
    devices = wait_until(lambda: len(found := site.farm.devices()) == 2 and found)
    records = {f"node-{each['JobId']}": each for each in (site.record(f"{array}_{task}") for task in (0, 1))}
    grants = set()
    for device in devices:
        record = records[device.server]
        core, gpu = cores_by_topology()[int(record["CPU_IDs"])], int(record["GRES"].rstrip(")").rpartition(":")[2])
        args = {"out": {"dtype": "int32", "shape": [5], "expect": f"[1, {core}, {gpu}, {gpu}, 0]"}}
        assert_passes(run_one(site.farm, single("k.c", WITNESS, args), on=device.id))
        assert device.labels == {"partition": "main", "rack": "3"}
        grants |= {("core", core), ("gpu", gpu)}
    assert len(grants) == 4
    builder.terminate()


@pytest.mark.needs("nvrtc")
def test_a_gpu_is_served_only_if_it_was_granted(site, tmp_path):
    # As if inherited from the shell that submits it.
    card = drivers.build("cuda-bindings", tmp_path) | {"CUDA_VISIBLE_DEVICES": "0"}
    (tmp_path / "settings").touch()
    granted = start_server(site, "--gpus=1", options=["--backend=cuda"], env=card)
    refused = start_server(site, options=["--backend=cuda"], env=card)
    site.wait_for_log(granted, "registered with")
    assert site.wait_for_end(refused) == ("FAILED", "2:0")
    assert "none of its GPUs is known to be granted" in site.log(refused)


def test_workers_give_an_idle_allocation_back(site):
    idle = {"KFARM_EXIT_WHEN_IDLE": "0.5"}
    for job in (start_server(site, env=idle), start_builder(site, idle)):
        assert site.wait_for_end(job) == ("COMPLETED", "0:0")
        assert "with no task" in site.log(job)


def test_a_kernel_that_slurm_kills_is_not_blamed_and_runs_elsewhere(site, tmp_path):
    server, run = hold_a_job(site, tmp_path)
    # scancel and preemption signal every process, in any order. This one leaves the fork server to report the death.
    site.run("scancel", "--batch", "--signal=TERM", server)
    site.wait_for_log(server, "draining")
    pids = [int(line.split()[0]) for line in site.run("scontrol", "listpids", server).splitlines()[1:]]
    forks = next(each for each in map(psutil.Process, pids) if "--slurm" in each.parent().cmdline())
    for child in forks.children():
        child.terminate()
    site.wait_for_end(server)
    (tmp_path / "gate").touch()
    other = start_server(site)
    (result,) = run.wait()
    assert (result.status, result.device.server) == ("ok", f"node-{other}"), result.message


def test_a_server_drains_before_the_time_limit(site, tmp_path):
    server, run = hold_a_job(site, tmp_path)
    # Now the script's notice is due. Slurm looks at time limits every 30 s.
    site.run("scontrol", "update", f"JobId={server}", "TimeLimit=3")
    site.wait_for_log(server, "draining")
    wait_until(lambda: any(worker.draining for worker in site.farm.status().workers))
    (tmp_path / "gate").touch()
    (result,) = run.wait()
    assert (result.status, result.attempts, result.device.server) == ("ok", 1, f"node-{server}")
    assert site.wait_for_end(server) == ("COMPLETED", "0:0")
