import json
import re

import pytest

import kernelfarm as kf
from tests.support.kernels import QUICK, write_waiter
from tests.support.processes import kfarm, kfarm_json


def test_runs_are_listed_and_found_by_the_start_of_their_ids(farm, tmp_path):
    run = farm.submit(write_waiter(tmp_path), labels={"find": "me"}, **QUICK)
    run.wait()
    farm.build(write_waiter(tmp_path))
    (listed,) = kfarm_json("runs", "--label=find=me")["runs"]
    assert listed["run"] == farm.runs(kind="run")[0].id == run.id
    assert re.search(rf"^{run.id} .* run .* waiter", kfarm("runs", "--own", "--limit=2").stdout, re.M)
    assert kfarm_json("show", run.id[:8]) == {"schema": 1, **json.loads(json.dumps(run.to_json()))}
    with pytest.raises(kf.UsageError, match="kept no arrays"):
        farm.get(run.id, save=tmp_path / "arrays")
    assert "on the private farm" in kfarm("whoami").stdout


@pytest.mark.usefixtures("farm")
def test_each_target_gets_a_build_and_files_of_its_own(tmp_path):
    targets = [f"--target=llvm -mcpu={chip}" for chip in ("znver3", "haswell")]
    out = kfarm_json("build", write_waiter(tmp_path), *targets, "-o", tmp_path / "out")
    assert [each["status"] for each in out["results"]] == ["ok", "ok"]
    assert sorted(path.name for path in tmp_path.glob("out/*.o")) == ["waiter-haswell.o", "waiter-znver3.o"]
