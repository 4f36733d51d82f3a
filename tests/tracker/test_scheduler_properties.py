"""Random events, with the invariants checked after each one."""

import dataclasses

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from kernelfarm.model.result import Lease, Status
from kernelfarm_tracker.scheduler import events, views
from tests.support.jobs import DIGEST, builder, command, host_of, job, offer, product, server
from tests.support.simulation import Simulation

WORKERS = [
    builder("gcc12"),
    builder("gcc13", "gcc 13", slots=1),
    server("a", offer("0"), offer("0", backend="opencl", name="PoCL")),
    server("b", offer("1")),
    server("wide", offer("0", "1", name="Both")),
    host_of("cards", 3),
]
JOBS = st.builds(
    job,
    selector=st.sampled_from(["", "all", "b", "wide", "opencl", "nothing"]),
    backends=st.sampled_from([("cpu",), ("cpu", "opencl")]),
    defines=st.sampled_from([{}, {"A": 1}]),
    block=st.sampled_from([8, 8, 4096]),
    build_only=st.sampled_from([False, False, True]),
    wait_for_device_s=st.sampled_from([0, 30]),
)
USERS = st.sampled_from(["ada", "bob", "cy"])


class Farm(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.farm = Simulation(*WORKERS)

    def reachable_tasks(self):
        return [fence for fence, (worker, _) in self.farm.tasks.items() if worker in self.farm.connected]

    @rule(jobs=st.lists(JOBS, min_size=1, max_size=4), user=USERS, priority=st.sampled_from([0, 0, -1, 2]))
    def submit(self, jobs, user, priority):
        self.farm.submit(*jobs, user=user, priority=priority)

    @rule(devices=st.integers(1, 3), user=USERS)
    def submit_a_command(self, devices, user):
        self.farm.submit(command(devices), user=user)

    @rule(user=USERS, devices=st.integers(1, 2))
    def set_quota(self, user, devices):
        self.farm.apply(events.QuotasSet(None, {user: devices}))

    @rule(worker=st.sampled_from(WORKERS), state=st.sampled_from(["idle", "withdrawn"]), draining=st.booleans())
    def change(self, worker, state, draining):
        info = [each for each in self.farm.infos.values() if each.name == worker.name][-1]
        offers = tuple(
            dataclasses.replace(each, device=dataclasses.replace(each.device, state=state)) for each in info.offers
        )
        if info.instance in self.farm.connected:
            self.farm.apply(events.WorkerChanged(dataclasses.replace(info, offers=offers, draining=draining)))

    @precondition(reachable_tasks)
    @rule(data=st.data(), status=st.sampled_from([Status.OK] * 4 + [Status.LOST, Status.CRASHED]))
    def finish(self, data, status):
        self.farm.finish(data.draw(st.sampled_from(self.reachable_tasks())), status, lease=Lease(0, 0.1))

    @rule(user=USERS)
    def begin_a_quick_sweep(self, user):
        self.farm.submit(*[job("b")] * 5, user=user)
        self.finish_builds()
        for fence in [each for each in self.farm.held("b") if each in self.reachable_tasks()][:1]:
            self.farm.finish(fence, lease=Lease(0, 0.1))

    @rule()
    def hand_back(self):
        for fence in sorted(self.farm.recalled & set(self.reachable_tasks())):
            self.farm.finish(fence, Status.CANCELLED)

    @rule()
    def finish_builds(self):
        for fence in set(self.reachable_tasks()) & set(self.farm.scheduler.builds.leases):
            self.farm.finish(fence)

    @rule(is_valid=st.booleans())
    def finish_builds_that_read_headers(self, is_valid):
        for fence in set(self.reachable_tasks()) & set(self.farm.scheduler.builds.leases):
            worker, task = self.farm.tasks[fence]
            made = dataclasses.replace(product(self.farm.infos[worker].toolchains[0].compiler), dependencies=DIGEST)
            self.farm.finish(fence, product=None if task.revalidate else made, is_valid=is_valid)

    @rule(run=st.integers(1, 5))
    def cancel(self, run):
        self.farm.apply(events.Cancelled(f"r{run}", ""))

    @rule(worker=st.sampled_from(WORKERS), how=st.sampled_from(["reconnect", "drop", "kill", "leave", "replace"]))
    def disturb(self, worker, how):
        farm = self.farm
        info = [each for each in farm.infos.values() if each.name == worker.name][-1]
        (farm.disconnect if how in ("reconnect", "drop") else farm.kill)(info.instance)
        if how == "leave":
            farm.apply(events.WorkerLeft(info.instance))
        if how in ("reconnect", "replace"):
            farm.join(dataclasses.replace(info, instance=info.instance + "+" * (how == "replace")))

    @rule(seconds=st.sampled_from([1, 16, 61]))
    def wait(self, seconds):
        self.farm.wait(seconds)

    @rule()
    def restart(self):
        self.farm.restart()

    @invariant()
    def no_unit_is_leased_twice(self):
        """Except to one run's jobs, which queue on one device."""
        holders = {}
        for record in (each for each in self.farm.records.values() if each.lease):
            holder = record.run, record.lease.worker, record.lease.partial_result.device.id
            assert all(holders.setdefault(unit, holder) == holder for unit in record.lease.units)

    @invariant()
    def each_unfinished_job_has_a_reason(self):
        assert set(self.farm.reasons()) == set(self.farm.records) - set(self.farm.results)

    @invariant()
    def no_job_is_tried_over_three_times(self):
        assert all(0 <= record.attempts <= 3 for record in self.farm.records.values())

    @invariant()
    def no_command_is_with_two_workers(self):
        commands = [
            task.job_id for _, task in self.farm.tasks.values() if getattr(task, "job", None) and task.job.command
        ]
        assert len(commands) == len(set(commands))

    @invariant()
    def only_a_queued_job_has_a_place(self):
        assert all(
            (each.place is not None) == (each.stage == "queued") for each in views.pending(self.farm.scheduler, 999)
        )

    def assert_none_starves(self):
        """Every job ends, though a greedy user of the highest priority always has more waiting for each core."""
        farm, earlier = self.farm, set(self.farm.records)
        for _ in range(40 * len(earlier)):
            if earlier <= set(farm.results):
                break
            if farm.scheduler.jobs.unfinished_by_user["greedy"] < 6:
                farm.submit(*[job("a,cpu"), job("b")] * 2, user="greedy", priority=3)
                farm.submit(command(selector="cards"), user="greedy", priority=3)
            farm.wait(10)
            farm.build_all()
            for fence in farm.held()[:1]:
                farm.finish(fence)
        assert earlier <= set(farm.results)

    def teardown(self):
        """Once the faults stop, every job ends and nothing is left behind."""
        farm = self.farm
        for info in {each.name: each for each in farm.infos.values()}.values():
            farm.join(info)
        farm.apply(events.QuotasSet(None, dict.fromkeys(("ada", "bob", "cy"), 3)))
        self.assert_none_starves()
        for _ in range(3):
            farm.finish_all()
            farm.wait(61)
        farm.finish_all()
        assert set(farm.results) == set(farm.records)
        scheduler = farm.scheduler
        assert scheduler.jobs.runs == scheduler.builds.in_flight == scheduler.builds.leases == {}
        assert scheduler.leases.leases == scheduler.leases.holders == scheduler.dispatcher.queues.by_pool == {}


TestFarm = Farm.TestCase
TestFarm.settings = settings(max_examples=200, stateful_step_count=40, deadline=None, derandomize=True, database=None)
