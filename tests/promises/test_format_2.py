"""What format version 2 stores opens whole. format_2 came from store_a_farm.py, and must never change."""

import json
import shutil
from pathlib import Path

import pytest

from tests.promises.store_a_farm import describe
from tests.support.cluster import Cluster
from tests.support.processes import kfarm

STORED = Path(__file__).with_name("format_2")
SEEN = json.loads((STORED / "seen.json").read_text())
OWN_LOGIN = json.loads((STORED / "logins.json").read_text())["logins"][0]


def as_far_as(was, now):
    """Return `now` without the keys that `was` lacks, since later releases may add some."""
    if isinstance(was, dict) and isinstance(now, dict):
        return {key: as_far_as(was[key], now[key]) for key in was if key in now}
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        return list(map(as_far_as, was, now))
    return now


@pytest.mark.parametrize(
    "kept_as", ["data", "backup", pytest.param("postgresql", marks=pytest.mark.needs("postgresql"))]
)
def test_a_farm_opens_whole(tmp_path, monkeypatch, request, kept_as):
    stored = shutil.copytree(STORED, tmp_path / "stored")
    options = ["--database", request.getfixturevalue("postgres").new_database()] if kept_as == "postgresql" else []
    with Cluster(tmp_path / "cluster", secure=True, tls=False) as cluster:
        if kept_as == "data":
            (stored / "data").rename(cluster.data)
        else:
            assert kfarm("restore", stored / "backup", "--data", cluster.data, *options).returncode == 0
        cluster.tracker(*options, grace=60)
        # The tracker has another port now, and nothing else in the login changes.
        logins = stored / "logins.json"
        logins.write_text(logins.read_text().replace(OWN_LOGIN["url"], cluster.url))
        monkeypatch.setenv("KFARM_HOME", str(stored))
        assert as_far_as(SEEN, describe()) == SEEN

        (study,) = {each["context"]["study"] for each in SEEN["runs"]} - {""}
        assert kfarm("report", study).stdout.startswith("### Search: `The winner is SCALE=2`")
        (kept,) = cluster.connect(OWN_LOGIN["token"]).baselines.get("headers").jobs
        assert len(kept.job.source_files()) == 7
