"""How long the fuzzers run. KFARM_TEST_FUZZ=100 gives each a hundred times the examples."""

import os

from hypothesis import HealthCheck, settings


def examples(count):
    return settings(
        max_examples=round(count * float(os.environ.get("KFARM_TEST_FUZZ", "1"))),
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
