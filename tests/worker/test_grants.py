"""A worker's share of its host, on hosts unlike this one."""

import pytest

from kernelfarm.model.errors import UsageError
from kernelfarm.worker.host import cgroup_memory_limits, cores_by_topology
from kernelfarm.worker.slurm import granted_cores


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def test_slurms_numbers_are_turned_into_linuxs(tmp_path):
    # Two sockets that take the numbers in turn, with two cores each, and second threads last.
    files = {"online": "0-7"}
    for cpu in range(8):
        files[f"cpu{cpu}/topology/core_siblings_list"] = "1,3,5,7" if cpu % 2 else "0,2,4,6"
        files[f"cpu{cpu}/topology/thread_siblings_list"] = f"{cpu % 4},{cpu % 4 + 4}"
    topology = cores_by_topology(write_tree(tmp_path, files))
    assert granted_cores([0, 1], topology, range(8)) == (0, 4)
    assert granted_cores([4, 5, 6, 7], topology, range(8)) == (1, 3, 5, 7)
    assert granted_cores([0, 1], topology, {2, 6}) == (2, 6)
    with pytest.raises(UsageError, match="CPU 8, but this node has 8"):
        granted_cores([8], topology, range(8))


def test_memory_limits_are_found_at_every_level_of_the_cgroup(tmp_path):
    limits = {"": 300, "system.slice/": 200, "system.slice/kfarm.service/": "max", "user.slice/": 100}
    files = {f"sys/fs/cgroup/{group}memory.max": limit for group, limit in limits.items()}
    write_tree(tmp_path, files | {"proc/self/cgroup": "1:cpu:/user.slice\n0::/system.slice/kfarm.service"})
    assert sorted(cgroup_memory_limits(tmp_path)) == [200, 300]
    assert list(cgroup_memory_limits(tmp_path / "none")) == []
