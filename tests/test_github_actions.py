import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import Cluster
from tests.support.kernels import write_sleeper
from tests.support.processes import wait_until

WORKFLOW = Path(__file__).parent.parent / "examples/github-actions/kernels.yml"


@pytest.mark.needs("actionlint")
def test_actionlint_passes_the_workflow():
    done = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.needs("cc", "jq")
def test_its_steps_gate_a_pull_request(tmp_path):
    workflow = yaml.safe_load(WORKFLOW.read_text())
    scripts = {step["name"]: step["run"] for step in workflow["jobs"]["kernels"]["steps"] if "run" in step}
    with Cluster(tmp_path / "cluster", secure=True) as cluster:
        cluster.tracker("--with-workers")
        farm = cluster.connect()
        wait_until(lambda: len(farm.status().workers) == 2)
        given = {"RUNNER_TEMP": tmp_path, "GITHUB_STEP_SUMMARY": tmp_path / "step.md", "GITHUB_RUN_ID": 7}
        given |= {"KFARM_HOME": tmp_path / "home", "KFARM_TRACKER": cluster.url, "BENCHES": workflow["env"]["BENCHES"]}
        given |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

        def step(name, **secrets):
            environment = os.environ | {key: str(value) for key, value in given.items()} | secrets
            return subprocess.run(["bash", "-ec", scripts[name]], cwd=tmp_path, env=environment).returncode

        assert step("Log in", KFARM_TOKEN=cluster.token("user"), CA_PEM=(cluster.data / "ca.pem").read_text()) == 0
        write_sleeper(tmp_path / "kernels", 2000)
        assert [step("Renew the baseline") for _ in range(2)] == [0, 0]
        write_sleeper(tmp_path / "kernels", 8000)
        assert (step("Look for regressions"), step("Write the reports")) == (1, 0)
    assert "slower" in (tmp_path / "step.md").read_text()
    assert "<failure" in (tmp_path / "junit.xml").read_text()
