"""A worker that is alive and broken costs no job while another is well, and comes back when it is mended."""

import asyncio
import fcntl
import os
import shutil
import signal
import subprocess
import sys
from unittest import mock

import psutil
import pytest

import kernelfarm as kf
from kernelfarm.model.result import TaskFailedError
from kernelfarm.model.tasks import Toolchain, WorkerInfo
from kernelfarm.transport.address import Address
from kernelfarm.worker.host_lock import HostLocks
from kernelfarm.worker.sandbox import landlock
from kernelfarm.worker.settings import WorkerSettings
from kernelfarm_builder.health import BuilderHealth
from tests.support import drivers
from tests.support.kernels import SLEEPER_C, sleeper
from tests.support.processes import is_alive, kfarm, wait_until
from tests.support.replicas import scrape

pytestmark = pytest.mark.needs("cc", "two cores")
CORES = sorted(os.sched_getaffinity(0))
ONCE = {"samples": 1, "warmup": 0}


def withdrawn(farm):
    return {each.name: each.withdrawn for each in farm.status().workers if each.withdrawn}


def statuses(farm, first, source=SLEEPER_C, **options):
    return {each.status for each in farm.run(sleeper(range(first, first + 12), source=source), **ONCE | options)}


def fork_server_of(worker):
    return wait_until(lambda: psutil.Process(worker.pid).children())[0]


@pytest.mark.parametrize("role", ["builder", "device-server"])
def test_a_work_folder_that_has_gone(cluster, role):
    tracker, farm = cluster.tracker("--metrics=127.0.0.1:0"), cluster.connect()
    well = {"builder": cluster.builder(), "device-server": cluster.cpu_server("well", f"--cpus={CORES[0]}")}
    options = ("--backend=cpu", f"--cpus={CORES[1]}") if role == "device-server" else ()
    cluster.worker(role, "--name=sick", "--work-dir", folder := cluster.folder / "own", *options)
    assert statuses(farm, 0) == {"ok"}
    shutil.rmtree(folder)
    assert statuses(farm, 100) == {"ok"}
    assert list(withdrawn(farm)) == ["sick"]
    assert f"sick is withdrawn, as its work folder {folder}" in kfarm("status", env=cluster.environment()).stdout
    assert scrape(cluster.metrics_url(tracker))("kfarm_workers_withdrawn", role=role) == 1
    folder.mkdir()
    wait_until(lambda: not withdrawn(farm))
    well[role].terminate()
    well[role].wait()
    assert (statuses(farm, 200), withdrawn(farm)) == ({"ok"}, {})


@pytest.mark.parametrize("fault", ["exit 1", "kill -9 $$", None])
def test_a_compiler_that_fails_is_killed_or_has_vanished(cluster, open_path, fault):
    def install(line):
        compiler.write_text(f'#!/bin/sh\ncase "$*" in *canary*|*k.c*) {line};; esac\nexec cc "$@"\n')
        compiler.chmod(0o755)

    compiler = open_path / "compiler"
    install(":")
    cluster.tracker()
    well, farm = cluster.builder("--name=well"), cluster.connect()
    cluster.builder("--name=sick", "--allow-read", open_path, env={"CC": str(compiler)})
    cluster.cpu_server("a")
    install(fault) if fault else compiler.unlink()
    assert statuses(farm, 0) == {"ok"}
    assert "can't build a trivial source" in withdrawn(farm)["sick"]
    assert (statuses(farm, 0, "nonsense"), list(withdrawn(farm))) == ({"compile_error"}, ["sick"])
    well.terminate()
    well.wait()
    (alone,) = farm.run(sleeper(999), **ONCE)
    assert (alone.status, "The builder 'sick' is withdrawn" in alone.message) == ("lost", True)
    install(":")
    wait_until(lambda: not withdrawn(farm))
    assert statuses(farm, 100) == {"ok"}


def test_a_compiler_that_is_away_during_a_survey_is_not_forgotten():
    async def story():
        surveys = iter([(Toolchain("c", "cc 1"), Toolchain("llvm", "1")), (Toolchain("llvm", "2"),)])
        pool = mock.MagicMock(retire=mock.AsyncMock())
        child = pool.borrow.return_value.__aenter__.return_value
        child.call = mock.AsyncMock(side_effect=lambda *_, **__: WorkerInfo(toolchains=next(surveys)))
        health = BuilderHealth(None, pool)
        for _ in range(2):
            await health.survey()
        return {each.compiler for each in health.toolchains}

    assert asyncio.run(story()) == {"cc 1", "2"}


def test_every_compiler_here_builds_its_canary(tmp_path):
    script = """if 1:
        import contextlib, tempfile
        from kernelfarm_builder.compilers import Compilers
        for toolchain in Compilers().survey().toolchains:
            with contextlib.chdir(tempfile.mkdtemp(dir=".")):
                Compilers().try_out(toolchain)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert {"canary.c", "canary.ll"} <= {each.name for each in tmp_path.glob("*/canary/in/canary.*")}


def test_frozen_children_and_a_frozen_fork_server(cluster, open_path):
    cluster.tracker()
    cluster.builder()
    server, farm = cluster.cpu_server("a"), cluster.connect()
    assert statuses(farm, 0) == {"ok"}
    for child in fork_server_of(server).children():
        child.send_signal(signal.SIGSTOP)
    assert statuses(farm, 0, timeout=20) == {"ok"}
    spin = f"#include <sys/stat.h>\n{SLEEPER_C.replace('usleep(US);', 'mkdir(MARK, 0700); for (;;) usleep(1);')}"
    run = farm.submit(sleeper(source=spin, defines={"MARK": f'"{open_path}/began"'}), timeout=2)
    wait_until((open_path / "began").exists)
    family = [forks := fork_server_of(server), *forks.children()]
    forks.send_signal(signal.SIGSTOP)
    assert run.wait()[0].status == "timeout"
    wait_until(lambda: not any(map(is_alive, family)))
    fork_server_of(server).send_signal(signal.SIGSTOP)
    assert statuses(farm, 0, timeout=20) == {"ok"}


def test_a_live_holder_of_the_lock_is_waited_for_and_a_dead_one_is_not(tmp_path):
    async def story():
        holder, waiter = HostLocks(tmp_path, 60), HostLocks(tmp_path, 0.8)

        async def wait():
            async with waiter.hold(["core"], exclusive=False):
                return "held"

        async with holder.hold(["core"], exclusive=True):
            waiting = asyncio.create_task(wait())
            await asyncio.sleep(2)
            assert not waiting.done()
        assert await waiting == "held"
        with (tmp_path / "core.lock").open() as stuck:
            fcntl.flock(stuck, fcntl.LOCK_EX)
            with pytest.raises(TaskFailedError, match="no sign of life"):
                await wait()

    asyncio.run(story())


@pytest.fixture
def twins(cluster):
    cluster.tracker()
    cluster.builder()
    for name, core in zip(("sick", "well"), CORES, strict=False):
        cluster.cpu_server(name, f"--cpus={core}")
    return cluster.connect()


def test_a_cached_build_does_not_wait_for_a_timing_on_another_core(twins):
    assert twins.run(sleeper(), **ONCE)[0].ok
    long = twins.submit(sleeper(50_000_000), on="sick", timeout=170, **ONCE)
    wait_until(lambda: any(each.stage == "running" for each in twins.status().pending))
    assert (twins.run(sleeper(), on="well", **ONCE)[0].build.cached, long.done) == (True, False)
    long.cancel()


def with_fault(condition):
    headers = "#define _GNU_SOURCE\n#include <sched.h>\n#include <sys/stat.h>\n"
    return headers + SLEEPER_C.replace("usleep(US);", f"if ({condition}) return;")


def test_a_device_that_gives_wrong_answers(twins, open_path):
    (ill := open_path / "ill").touch()
    results = twins.run(
        sleeper(source=with_fault(f'sched_getcpu() == {CORES[0]} && !access("{ill}", 0)'), sizes={"n": range(1, 41)}),
        **ONCE,
    )
    assert {(each.status, each.device.server) for each in results} == {("ok", "well")}
    assert "it ended as wrong_answer on sick/cpu:0, and only there" in {it for each in results for it in each.warnings}
    assert withdrawn(twins) == {"sick": "it fails jobs that pass on another device of its model"}
    ill.unlink()
    wait_until(lambda: not withdrawn(twins))


@pytest.mark.parametrize("besides", ["!usleep(100000)", 'puts("once") >= 0 && !fflush(stdout)'])
def test_a_wrong_answer_counts_though_its_batch_is_given_up(cluster, open_path, besides):
    cluster.tracker()
    cluster.builder()
    cluster.cpu_server("lone")
    source = "#include <stdio.h>\n" + with_fault(f'!mkdir("{open_path}/once", 0700) && {besides}')
    (racy,) = cluster.connect().run(sleeper(source=source), **ONCE)
    assert (racy.status, "may have a race" in racy.message) == ("wrong_answer", True)


def test_a_twin_excuses_neither_a_wrong_kernel_nor_a_race(twins, open_path):
    wrong = twins.run(sleeper(factor=3), **ONCE)
    assert (wrong[0].status, f"on {wrong[0].device.id}: " in twins.get(wrong.run).report("junit")) == (
        "wrong_answer",
        True,
    )
    (racy,) = twins.run(sleeper(source=with_fault(f'!mkdir("{open_path}/once", 0700)')), **ONCE)
    assert (racy.status, racy.cause.code, withdrawn(twins)) == ("wrong_answer", "intermittent", {})


@pytest.mark.needs("nvrtc")
def test_a_card_that_is_far_slower_than_its_twin(cluster, open_path):
    cluster.tracker()
    cluster.builder()
    for card, name in enumerate(("sick", "well")):
        (folder := open_path / name).mkdir()
        environment = drivers.build("cuda-bindings", folder)
        drivers.configure(folder, hidden_cards=card, clear_us=2000)
        server = cluster.worker("device-server", "--backend=cuda", "--name", name, "--canary-every=1", env=environment)
    farm = cluster.connect()
    drivers.configure(open_path / "sick", clear_us=40_000)
    assert "its timed canary takes over 4 times as long" in wait_until(lambda: withdrawn(farm))["sick"]
    assert {(each.status, each.device.server) for each in farm.run(drivers.saxpy(n=range(1, 9)))} == {("ok", "well")}
    drivers.configure(open_path / "sick", clear_us=2000)
    wait_until(lambda: not withdrawn(farm))
    drivers.configure(open_path / "sick", clear_us=40_000)
    wait_until(lambda: withdrawn(farm))
    server.terminate()  # with no twin, nothing says that it is slow
    wait_until(lambda: not withdrawn(farm))


@pytest.mark.parametrize(
    "backend", ["cpu", *(pytest.param(each, marks=pytest.mark.needs(each)) for each in ("opencl", "vulkan"))]
)
def test_each_back_end_can_time_its_canary(backend):
    script = f"""if 1:
        import dataclasses
        from kernelfarm_device_server.driver_hosts import Surveyor
        surveyor = Surveyor({backend!r})
        device = next(each.device for each in surveyor.survey().offers if each.device.kind != "simulator")
        print(surveyor.time_canary(dataclasses.replace(device, kind="cpu" if device.backend == "cpu" else "gpu")))
    """
    assert 0 < float(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) < 60


def test_a_shared_worker_needs_the_whole_sandbox(monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    shared, private = Address("lab:7420", token="secret"), Address("unix:farm")
    with pytest.raises(kf.UsageError, match=r"Landlock.*--sandbox partial"):
        WorkerSettings.of(shared)
    levels = [
        WorkerSettings.of(*each[:1], sandbox=each[1]).sandbox.level for each in ((shared, "partial"), (private, None))
    ]
    assert "landlock" not in " ".join(levels)
