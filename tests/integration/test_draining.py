import pytest

import kernelfarm as kf
from tests.support.kernels import QUICK, write_waiter
from tests.support.processes import finish, kfarm, kfarm_json, start_kfarm, wait_until


def test_a_drained_server_finishes_its_job_and_gets_no_other_until_undrained(cluster, open_path):
    tracker, env = cluster.tracker(), cluster.environment()
    cluster.builder("--name=maker")
    cluster.cpu_server("lab")
    farm = cluster.connect()
    run = farm.submit(write_waiter(open_path, open_path / "gate"), sizes={"us": [1, 2]}, **QUICK)
    wait_until(lambda: farm.devices()[0].state == "busy")
    assert kfarm_json("drain", "lab", env=env)["tasks"] == 1
    waiting = start_kfarm("drain", "lab", "--wait", env=env)
    assert "waiting for the tasks of lab" in waiting.stderr.readline()
    (open_path / "gate").touch()
    assert "still holds: 0" in finish(waiting).stdout

    tracker.kill()
    tracker.wait()
    cluster.tracker(grace=30)
    wait_until(lambda: [each.state for each in farm.devices()] == ["draining"])
    wait_until(lambda: ["is drained: `kfarm undrain lab`" in each.reason for each in farm.status().pending] == [True])
    assert "idle, drained" in kfarm("status", env=env).stdout
    assert kfarm("undrain", "lab", env=env).returncode == 0
    assert [each.status for each in run.wait()] == ["ok", "ok"]
    with pytest.raises(kf.UsageError, match="Did you mean 'lab'"):
        farm.access.drain("labs")
