import dataclasses

import pytest

from kernelfarm.model.job import Model, Pairing, Sighting
from kernelfarm.model.result import Status
from kernelfarm.model.tasks import BuildTask, JobTask
from kernelfarm_tracker.scheduler import events
from tests.support.jobs import TIMING, builder, job, offer, server
from tests.support.simulation import Simulation


def paired(selector="", old=1, new=2, stored=(), **placement):
    pairing = Pairing(job(defines={"V": old}), stored=stored)
    return dataclasses.replace(job(selector, defines={"V": new}, **placement), pairing=pairing)


def finish(farm, ratios):
    (fence,) = farm.held(kind=JobTask)
    farm.finish(fence, ratios=ratios, baseline_timing=TIMING)


@pytest.fixture
def farm():
    return Simulation(builder(), server("a", offer("0")))


def test_both_sides_are_built_and_go_out_on_one_lease(farm):
    farm.submit(paired())
    farm.build_all()
    ((_, task),) = farm.tasks.values()
    assert (len(farm.cache), len(task.entries), len(task.baseline_entries), task.family) == (2, 1, 1, 1)
    finish(farm, (1.5,) * 7)
    versus = farm.results["r1-1"].versus
    assert (versus.verdict, versus.ratio, versus.baseline.defines, versus.unchanged) == ("slower", 1.5, {"V": 1}, False)


@pytest.mark.parametrize(("broken", "blamed"), [(0, "the old kernel (A): no"), (1, "the new kernel (B): no")])
def test_a_failed_build_is_blamed_on_its_side(farm, broken, blamed):
    farm.submit(paired())
    for _ in range(broken):
        farm.finish(farm.held(kind=BuildTask)[0])
    farm.finish(farm.held(kind=BuildTask)[0], Status.COMPILE_ERROR, "no")
    result = farm.results["r1-1"]
    assert (result.status, result.message, result.versus.verdict) == ("compile_error", blamed, "inconclusive")


def test_alpha_is_shared_by_all_that_a_run_becomes_and_stays_so_through_a_restart():
    workers = (
        builder(),
        server("a", offer("0")),
        server("b", offer("1", name="Xeon")),
        server("c", offer("2", name="M")),
    )
    farm = Simulation(*workers)
    farm.submit(paired("all"), paired("all", new=3), job("all"))
    farm.restart(grace_s=0)
    farm.tasks.clear()
    for worker in workers:
        farm.join(worker)
    while fences := farm.held():
        task = farm.tasks[fences[0]][1]
        is_paired = isinstance(task, JobTask) and task.job.pairing
        farm.finish(fences[0], **({"ratios": (task.family,), "baseline_timing": TIMING} if is_paired else {}))
    assert [(each.versus.family, each.versus.ratio) for each in farm.results.values() if each.versus] == [(6, 6)] * 6


@pytest.mark.parametrize("ratios", [(), (0.0,), (float("nan"),)])
def test_an_outcome_without_sound_ratios_is_the_workers_failure(farm, ratios):
    farm.submit(paired())
    farm.build_all()
    for _ in range(3):
        finish(farm, ratios)
    assert farm.statuses() == {"r1-1": "lost"}


@pytest.mark.parametrize(("selector", "statuses"), [("all", ["ok", "no_device"]), ("", ["no_device"])])
def test_a_required_device_that_is_absent_is_never_passed_over(farm, selector, statuses):
    farm.submit(job(selector, required=(Model("cpu", "Xeon"),)))
    farm.finish_all()
    results = [farm.results[each] for each in sorted(farm.results)]
    assert [each.status for each in results] == statuses
    assert "the required device, cpu on Xeon, is absent" in results[-1].message


def test_a_required_device_is_waited_for(farm):
    farm.submit(job(required=(Model("cpu", "Xeon"),), wait_for_device_s=30))
    farm.wait(10)
    farm.join(server("b", offer("1", name="Xeon")))
    farm.finish_all()
    assert farm.results["r1-1"].device.name == "Xeon"


def test_the_stored_timing_is_that_of_the_nearest_device(farm):
    models = Model("cuda", "Epyc"), Model("cpu", "Xeon"), Model("cpu", "Epyc")
    seen = [Sighting("r", 0, None, model, "d", "c", "t", 1.0) for model in models]
    farm.submit(paired(new=1, stored=tuple(seen)), paired(stored=tuple(seen[:2])))
    farm.apply(events.Cancelled("r1", ""))
    assert [(each.versus.stored.device, each.versus.unchanged) for each in farm.results.values()] == [
        (models[2], True),
        (models[1], False),
    ]
