"""Commands on a shared farm: its limits, its faults, and several cards at once."""

import os
import re
import signal

import pytest

import kernelfarm as kf
from kernelfarm.model.device import DeviceKind
from kernelfarm_device_server.commands import cards
from tests.support import drivers, jobs
from tests.support.gpu_farm import gpu_farm
from tests.support.processes import finish, kfarm, start_kfarm, wait_until
from tests.support.proxy import Proxy

pytestmark = pytest.mark.needs("git")


def start_gated(cluster, project, open_path):
    """It notes each of its starts, and ends once the file `gate` exists."""
    script = f"echo >>{open_path}/starts; echo before; until [ -e {open_path}/gate ]; do sleep 0.02; done; echo after"
    process = start_kfarm("exec", "--", "sh", "-c", script, cwd=project, env=cluster.environment())
    assert process.stdout.readline() == "before\n"
    return process


def test_a_command_whose_server_is_lost_is_not_run_again(cluster, project, open_path):
    cluster.tracker()
    server = cluster.cpu_server("desk")
    process = start_gated(cluster, project, open_path)
    server.kill()
    server.wait()
    cluster.cpu_server("desk")
    done = finish(process)
    assert (done.returncode, "so it was not started again" in done.stderr) == (125, True), done.stderr
    assert (open_path / "starts").read_text() == "\n"


def test_a_command_outlives_its_tracker_and_each_byte_comes_once(cluster, project, open_path):
    tracker = cluster.tracker()
    cluster.cpu_server("desk")
    process = start_gated(cluster, project, open_path)
    tracker.send_signal(signal.SIGKILL)
    tracker.wait()
    cluster.tracker(grace=30)
    (open_path / "gate").touch()
    done = finish(process)
    assert (done.returncode, done.stdout, (open_path / "starts").read_text()) == (0, "after\n", "\n")


def test_a_command_that_was_waiting_in_a_backup_is_not_run_after_a_restore(cluster, project, tmp_path):
    tracker = cluster.tracker()
    started = cluster.connect().submit_exec(["true"], folder=project, wait_for_device=600)
    assert kfarm("backup", tmp_path / "backup", "--data", cluster.data).returncode == 0
    tracker.terminate()
    tracker.wait()
    cluster.data = tmp_path / "restored"
    assert kfarm("restore", tmp_path / "backup", "--data", cluster.data).returncode == 0
    cluster.tracker()
    result = started.finish(print)
    assert (result.status, "restored from a backup" in result.message) == ("lost", True)


def test_a_file_that_has_not_changed_is_not_sent_again(cluster, project):
    cluster.tracker()
    cluster.cpu_server("desk")
    (project / "large").write_bytes(os.urandom(2_000_000))
    for number in range(200):
        (project / f"small{number}").write_bytes(os.urandom(3000))
    with Proxy(cluster.url) as proxy:
        farm = cluster.connect(url=proxy.url)
        assert farm.exec(["true"], folder=project).ok
        first = proxy.sent
        (project / "small0").write_text("edited")
        assert farm.exec(["grep", "-q", "edited", "small0"], folder=project).ok
        assert (first > 2_600_000, proxy.sent - first < 100_000) == (True, True), (first, proxy.sent)


def test_a_command_runs_without_a_sandbox_too(cluster, project):
    cluster.tracker()
    cluster.cpu_server("desk", "--sandbox=off")
    assert cluster.connect().exec(["sh", "-c", "cp /proc/loadavg load"], folder=project, fetch=["load"]).ok
    assert (project / "load").read_text()


def test_the_farms_limits_hold(cluster, project):
    limits = ("command_files=3", "command_bytes=100", "timeout_s=1000", "user_devices=2")
    cluster.tracker(*(f"--limit={each}" for each in limits))
    cluster.cpu_server("desk", "--output-limit=1MiB")
    farm = cluster.connect()
    for options, limit in (({"timeout": 1001}, "timeout_s"), ({"devices": 3}, "user_devices")):
        with pytest.raises(kf.KernelfarmError, match=limit):
            farm.exec(["true"], folder=project, **options)
    result = farm.exec(["yes"], folder=project)
    assert (result.status, "--output-limit" in result.message) == ("crashed", True)
    for count, size, limit in ((1, 101, "command_bytes"), (4, 1, "command_files")):
        for number in range(count):
            (project / str(number)).write_bytes(bytes(size))
        with pytest.raises(kf.KernelfarmError, match=limit):
            farm.exec(["true"], folder=project)


@pytest.mark.needs("cc", "nvrtc")
def test_a_command_sees_and_holds_only_its_own_cards(tmp_path, project):
    with gpu_farm("cuda", tmp_path, more_cards=2) as gpu:
        script = f"echo $CUDA_VISIBLE_DEVICES; until [ -e {gpu.card}/gate ]; do sleep 0.02; done"
        options = "--devices", "2", "--env", "CUDA_VISIBLE_DEVICES=0,1,2"
        process = start_kfarm("exec", *options, "--", "sh", "-c", script, cwd=project, env=gpu.environment())
        seen = {each.lower() for each in process.stdout.readline().strip().split(",")}
        assert seen == {each.physical for each in gpu.farm.devices() if each.state == "busy"}
        (result,) = gpu.farm.run(drivers.saxpy(), samples=1)
        assert (len(seen), result.ok, result.device.physical in seen) == (2, True, False)
        waiting = gpu.farm.submit_exec(["true"], folder=project, devices=3)
        wait_until(lambda: any(re.search("waiting for 3 Test H100", each.reason) for each in gpu.farm.status().pending))
        (gpu.card / "gate").touch()
        assert (finish(process).returncode, len(waiting.finish(print).command.devices)) == (0, 3)


def test_the_other_cards_device_files_are_hidden(tmp_path):
    for minor, (address, letter) in enumerate({"0000:01:00.0": "c", "0000:c1:00.0": "a"}.items()):
        uuid = "-".join(letter * length for length in (8, 4, 4, 4, 12))
        (card := tmp_path / "proc/driver/nvidia/gpus" / address).mkdir(parents=True)
        (card / "information").write_text(f"Model: \t\t H100\nGPU UUID: \t GPU-{uuid}\nDevice Minor: \t {minor}\n")
        for folder in (f"sys/bus/pci/devices/{address}/drm", "dev/dri"):
            (tmp_path / folder / f"renderD{128 + minor}").mkdir(parents=True)
    own = jobs.device("cuda", kind=DeviceKind.GPU, physical=f"gpu-{uuid}")
    assert cards.hidden_files([own], tmp_path) == ("/dev/dri/renderD128", "/dev/kfd", "/dev/nvidia0")


@pytest.mark.parametrize(
    ("own", "seen"),
    [
        ({}, "0,1"),
        ({"HIP_VISIBLE_DEVICES": "3,1"}, "3,1"),
        ({"ROCR_VISIBLE_DEVICES": "4,5,GPU-6", "HIP_VISIBLE_DEVICES": "2,0"}, "GPU-6,4"),
    ],
)
def test_amds_cards_are_numbered_as_the_host_has_them(own, seen):
    devices = [jobs.device("rocm", index=index) for index in range(2)]
    shown = {"ROCR_VISIBLE_DEVICES": seen, "HIP_VISIBLE_DEVICES": None, "CUDA_VISIBLE_DEVICES": None}
    assert cards.variables_for(devices, own) == shown
