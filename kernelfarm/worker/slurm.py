"""What Slurm has granted this job on this node. Not every site enforces that, so a worker keeps to it by itself."""

import os
import re
import subprocess
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kernelfarm.model.errors import UsageError
from kernelfarm.model.limits import MIB
from kernelfarm.worker.host import cores_by_topology, read_core_list

_PATIENCE_S = 120
_SHARE = re.compile(r"^ +Nodes=(?P<nodes>\S+) CPU_IDs=(?P<cpus>\S+) Mem=(?P<memory>\d+) GRES\w*=(?P<gres>\S*)", re.M)


@dataclass(frozen=True)
class Allocation:
    job: str
    node: str
    partition: str
    cpus: tuple[int, ...]
    # None where Slurm doesn't count memory.
    memory_bytes: int | None
    has_gpus: bool


def own_allocation() -> Allocation:
    job, node = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURMD_NODENAME")
    if not (job and node):
        raise UsageError("--slurm is for a worker that sbatch or srun has started, and this has no Slurm job's node.")
    share = _find_share(_scontrol("--details", "show", "job", job), job, node)
    cpus = granted_cores(read_core_list(share["cpus"]), cores_by_topology(), os.sched_getaffinity(0))
    has_gpus = re.search(r"(^|,)gpu[:(]", share["gres"]) is not None
    partition = os.environ.get("SLURM_JOB_PARTITION", "")
    return Allocation(job, node, partition, cpus, int(share["memory"]) * MIB or None, has_gpus)


def granted_cores(slurm_ids: Sequence[int], topology: Sequence[int], allowed: Collection[int]) -> tuple[int, ...]:
    """Slurm counts by socket, core and thread, while Linux usually numbers all first threads before any second."""
    if max(slurm_ids) >= len(topology):
        raise UsageError(f"Slurm has granted its CPU {max(slurm_ids)}, but this node has {len(topology)}.")
    named = {topology[each] for each in slurm_ids}
    # Where a plugin has bound this process to others, it knows the node better.
    return tuple(sorted(named if named.issubset(allowed) else allowed))


def _find_share(records: str, job: str, node: str) -> re.Match[str]:
    # The id of an array's last task is also that of the array, for which every task is listed.
    for record in re.split(r"^(?=JobId=)", records, flags=re.M):
        if record.startswith(f"JobId={job} "):
            for share in _SHARE.finditer(record):
                if share["nodes"] == node or node in _scontrol("show", "hostnames", share["nodes"]).split():
                    return share
    raise UsageError(f"`scontrol --details show job {job}` lists no CPU_IDs for {node}.")


def _scontrol(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["scontrol", *arguments], capture_output=True, text=True, errors="replace", timeout=_PATIENCE_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"--slurm needs scontrol, to learn what the job was granted: {error}.") from None
    if done.returncode:
        raise UsageError(f"`scontrol {' '.join(arguments)}` failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout
