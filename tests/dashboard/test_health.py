from dataclasses import replace

import pytest

from kernelfarm.model.device import DeviceState
from kernelfarm_tracker.dashboard.health import health_of
from kernelfarm_tracker.scheduler import events, views
from tests.support import jobs
from tests.support.simulation import Simulation

BUILDER, SERVER, OTHER = jobs.builder(), jobs.server("a", jobs.offer("0")), jobs.server("b", jobs.offer("1"))
SICK = jobs.server("sick", jobs.offer("2", state=DeviceState.WITHDRAWN, problem="its canary failed"))
BROKEN = replace(jobs.builder("broken"), toolchains=(), problems={"c": "gcc crashes"})


@pytest.mark.parametrize(
    ("workers", "drained", "word"),
    [
        ([BUILDER, SERVER], [], "Good"),
        ([], [], "No devices"),
        ([SERVER], [], "No builder"),
        ([BUILDER, SERVER], ["builder"], "No usable builder"),
        ([BROKEN, SERVER], [], "No usable builder"),
        ([BUILDER, SERVER], ["a"], "No usable device"),
        ([BUILDER, SICK], [], "No usable device"),
        ([BUILDER, SERVER], ["builder", "a"], "All drained"),
        ([BUILDER, SERVER, OTHER], ["b"], "1 drained"),
        ([BUILDER, BROKEN, SERVER, SICK], [], "2 faults"),
    ],
)
def test_health_is_good_only_if_nothing_needs_a_look(workers, drained, word):
    farm = Simulation(*workers)
    farm.apply(events.DrainsSet(frozenset(drained)))
    assert health_of(views.devices(farm.scheduler), views.workers(farm.scheduler), drained).word == word


@pytest.mark.parametrize("name", ["builder", "a"])
def test_a_job_that_waits_for_a_drained_worker_is_told_how_to_put_it_back(name):
    farm = Simulation(BUILDER, SERVER)
    farm.apply(events.DrainsSet(frozenset([name])))
    farm.submit(jobs.job())
    farm.build_all()
    (waiting,) = views.pending(farm.scheduler, 9)
    assert (f"`kfarm undrain {name}`" in waiting.reason, "start" in waiting.reason) == (True, False)
