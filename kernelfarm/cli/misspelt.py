"""Warns of a misspelt KFARM_ variable, which would otherwise be silently ignored."""

import difflib
import os
from collections.abc import Iterator

PREFIX = "KFARM_"
KNOWN = """
    ADVERTISE ALLOW_ENV ALLOW_PLAINTEXT ALLOW_READ ALLOW_WRITE BACKEND BLOBS BRANCH CA CACHE_SIZE CANARY_EVERY CERT
    COMMIT CPUS CUDA_BINDING DASHBOARD DASHBOARD_URL DATA DATABASE DRAIN_TIMEOUT EXIT_WHEN_IDLE GPUS GRACE HOME INSECURE
    KEEP_RUNS
    KEY KEYS LABEL LIMITS LISTEN LOCK_DIR LOCK_TIMEOUT LOG_FORMAT LOG_LEVEL MEMORY_LIMIT METRICS NAME NO_TLS
    OUTPUT_LIMIT PATIENCE PROBES PROCESS_LIMIT PYTHON RESET_ADMIN RESET_CA SANDBOX SLOTS SLURM TOKEN TOKEN_FILE
    TRACKER USER WITH_WORKERS WORK_DIR
""".split()  # noqa: SIM905 (a list would take a line for each)
# Only near misses get a warning, since users' scripts and Kubernetes Services set KFARM_ variables of their own.
_LEAST_LIKENESS = 0.86


def misspelt_variables() -> Iterator[str]:
    for name in sorted(each.removeprefix(PREFIX) for each in os.environ if each.startswith(PREFIX)):
        if name not in KNOWN and (meant := difflib.get_close_matches(name, KNOWN, 1, _LEAST_LIKENESS)):
            yield f"{PREFIX}{name} is ignored. Did you mean {PREFIX}{meant[0]}?"
