"""Drives the real scheduler, and plays the parts of the store and the workers."""

from kernelfarm.model.result import Lease, Status
from kernelfarm.model.tasks import BuildTask, JobTask, Outcome
from kernelfarm_tracker.scheduler import events, instructions, views
from kernelfarm_tracker.scheduler.core import Scheduler
from kernelfarm_tracker.scheduler.saved_state import Owner
from tests.support import jobs


class Simulation:
    def __init__(self, *workers, grace_s=0.0):
        self.now, self.lives = 0.0, 0
        self.scheduler = Scheduler(first_fence=1, grace_s=grace_s)
        self.records, self.cache, self.results, self.peak_rates = {}, {}, {}, {}
        # What each worker has been told, by fence.
        self.tasks, self.stopped, self.recalled = {}, set(), set()
        self.infos, self.connected = {}, set()
        self.runs = 0
        for worker in workers:
            self.join(worker)

    def apply(self, event):
        follow_ups = []
        for instruction in self.scheduler.handle(event, self.now):
            match instruction:
                case instructions.SaveJob(record, is_new):
                    assert is_new == (record.id not in self.records)
                    self.records[record.id] = record
                case instructions.SaveBuild(key, product):
                    self.cache.setdefault(key, []).insert(0, product)
                case instructions.SavePeakRate(peak):
                    self.peak_rates[peak[:4]] = peak
                case instructions.LookUp(key):
                    follow_ups.append(events.CacheAnswered(key, self.cache.get(key, [])))
                case instructions.Publish(run, result, total, is_last):
                    assert result.job not in self.results, "a job ended twice"
                    assert self.records[result.job].result == result, "a result was told before it was saved"
                    self.results[result.job] = result
                    own = [record for record in self.records.values() if record.run == run]
                    assert (total, is_last) == (len(own), all(record.result for record in own))
                case instructions.Assign(worker, task):
                    assert worker in self.connected
                    assert task.fence not in self.tasks
                    self.tasks[task.fence] = worker, task
                case instructions.Stop(_, fence):
                    self.stopped.add(fence)
                case instructions.Recall(_, fence):
                    self.recalled.add(fence)
                case instructions.Dismiss(worker):
                    self.connected.discard(worker)
        for follow_up in follow_ups:
            self.apply(follow_up)

    def join(self, info):
        self.infos[info.instance] = info
        self.connected.add(info.instance)
        self.apply(events.WorkerJoined(info, frozenset(self.held(info.instance))))

    def disconnect(self, worker):
        self.connected.discard(worker)
        self.apply(events.WorkerDisconnected(worker))

    def kill(self, worker):
        self.disconnect(worker)
        for fence in self.held(worker):
            del self.tasks[fence]

    def submit(self, *submitted, user="", priority=0):
        self.runs += 1
        self.apply(events.Submitted(f"r{self.runs}", submitted, Owner(user, priority)))

    def wait(self, seconds):
        """Let time pass, with heartbeats from the connected workers."""
        self.now += seconds
        for worker in sorted(self.connected):
            self.apply(events.WorkerReported(worker))
        self.apply(events.Tick())

    def restart(self, grace_s=5.0):
        self.now, self.lives = 0.0, self.lives + 1
        self.connected.clear()
        self.scheduler = Scheduler(first_fence=self.lives * 10**6, grace_s=grace_s)
        runs = [record.run for record in self.records.values()]
        unfinished = [record for record in self.records.values() if not record.result]
        self.apply(events.Restored(unfinished, {run: runs.count(run) for run in runs}, list(self.peak_rates.values())))

    def held(self, worker=None, kind=BuildTask | JobTask):
        return [at for at, (holder, task) in self.tasks.items() if worker in (None, holder) and isinstance(task, kind)]

    def running(self):
        """Return each leased job's worker."""
        return {task.job_id: worker for worker, task in self.tasks.values() if isinstance(task, JobTask)}

    def finish(self, fence, status=Status.OK, message="", **made):
        worker, task = self.tasks.pop(fence)
        if status == Status.OK and isinstance(task, BuildTask):
            made = {"product": jobs.product(self.infos[worker].toolchains[0].compiler), **made}
        elif status == Status.OK and task.job.command:
            made = {"lease": Lease(0, 1), **made}
        elif status == Status.OK:
            made = {"timing": jobs.TIMING, **made}
        self.apply(events.WorkerReported(worker, [Outcome(fence=fence, status=status, message=message, **made)]))

    def finish_all(self, kind=BuildTask | JobTask):
        while fences := self.held(kind=kind):
            self.finish(fences[0], Status.CANCELLED if fences[0] in self.stopped else Status.OK)

    def build_all(self):
        self.finish_all(BuildTask)

    def statuses(self):
        return {job: result.status for job, result in self.results.items()}

    def reasons(self):
        return {each.job: each.reason for each in views.pending(self.scheduler, 1000)}
