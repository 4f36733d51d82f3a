"""Commands in the real scheduler: several cards at once, and never a second start."""

import pytest

from kernelfarm.model.result import Status
from kernelfarm.model.tasks import JobTask
from kernelfarm_tracker.scheduler import events
from kernelfarm_tracker.scheduler.core import WORKER_TIMEOUT_S
from tests.support.jobs import command, host_of
from tests.support.simulation import Simulation


def cards_of(farm, job_id):
    (task,) = (task for _, task in farm.tasks.values() if task.job_id == job_id)
    return {task.device, *task.more_devices}


def end_oldest(farm, seconds=10.0):
    farm.wait(seconds)
    _, task = farm.tasks[fence := farm.held(kind=JobTask)[0]]
    farm.finish(fence)
    return task


def test_it_gets_distinct_cards_of_one_server():
    farm = Simulation(host_of("small", 1), host_of("large", 3))
    farm.submit(command(2))
    farm.submit(command(2))
    assert (farm.running(), len(cards_of(farm, "r1-1"))) == ({"r1-1": "large"}, 2)
    assert farm.reasons()["r2-1"] == "waiting for 2 H100 of one server to be free at once"
    farm.submit(command(4))
    assert "no server has 4 GPUs" in farm.results["r3-1"].message


@pytest.mark.parametrize("cards", [2, 4])
@pytest.mark.parametrize(("steady", "late"), [(1, 2), (2, 1)])
@pytest.mark.parametrize("user", ["ada", "bob"])
def test_neither_kind_starves_the_other(cards, steady, late, user):
    farm = Simulation(host_of("a", cards))
    steady, late = (cards if each > 1 else 1 for each in (steady, late))
    for _ in range(2 * cards):
        farm.submit(command(steady), user="ada")
    end_oldest(farm)
    farm.submit(command(late), user=user)
    waiting = f"r{farm.runs}-1"
    for _ in range(3 * cards):
        farm.submit(command(steady), user="ada")
        end_oldest(farm)
    assert waiting in farm.results


def test_cards_are_kept_for_it_on_one_server_only():
    farm = Simulation(host_of("a", 2), host_of("b", 2))
    for _ in range(4):
        farm.submit(command(), user="ada")
    farm.submit(command(2), user="bob")
    for _ in range(2):
        farm.submit(command(), user="ada")
    for worker in "ab":
        farm.wait(10)
        farm.finish(farm.held(worker)[0])
    assert (len(farm.running()), "r5-1" in farm.running()) == (3, False)


def test_users_get_equal_seconds_of_cards():
    farm, used = Simulation(host_of("a", 4)), {"ada": 0, "bob": 0}
    for _ in range(200):
        farm.submit(command(4), user="ada")
        for _ in range(4):
            farm.submit(command(), user="bob")
    for _ in range(100):
        farm.wait(10)
        for fence in farm.held():
            task = farm.tasks[fence][1]
            used[task.user] += task.job.devices
            farm.finish(fence)
    assert used["ada"] == pytest.approx(used["bob"], rel=0.1)


def test_each_card_counts_against_the_quota_which_single_jobs_do_not_keep_full():
    farm = Simulation(host_of("a", 4))
    farm.apply(events.QuotasSet(None, {"ada": 2}))
    for devices in (1, 1, 2, 1, 1):
        farm.submit(command(devices), user="ada")
    end_oldest(farm)
    assert list(farm.running()) == ["r2-1"]
    end_oldest(farm)
    assert list(farm.running()) == ["r3-1"]
    assert "may hold 2" in farm.reasons()["r4-1"]


def test_all_its_cards_stay_leased_across_a_restart():
    farm = Simulation(host := host_of("a", 2))
    farm.submit(command(2))
    farm.restart()
    farm.join(host)
    farm.submit(command())
    farm.wait(6)
    assert list(farm.running()) == ["r1-1"]


@pytest.mark.parametrize("fault", ["dies", "fails", "leaves", "gives up"])
def test_it_is_not_started_again(fault):
    farm = Simulation(host_of("a", 1), host_of("b", 1))
    farm.submit(command())
    worker = farm.running()["r1-1"]
    if fault in ("fails", "gives up"):
        farm.finish(farm.held()[0], Status.LOST if fault == "fails" else Status.CANCELLED)
    else:
        farm.kill(worker)
        farm.apply(events.WorkerLeft(worker)) if fault == "leaves" else farm.wait(WORKER_TIMEOUT_S + 1)
    assert (farm.statuses(), farm.running()) == ({"r1-1": Status.LOST}, {})


def test_one_that_never_reached_its_server_is_sent_again():
    farm = Simulation(host := host_of("a", 1))
    farm.submit(command())
    farm.kill("a")
    farm.join(host)
    assert (farm.statuses(), list(farm.running())) == ({}, ["r1-1"])
