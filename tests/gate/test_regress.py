import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest

import kernelfarm as kf
from tests.support.git import commit_all, git
from tests.support.kernels import SLEEPER_C, WIDE, sleeper, write_sleeper, write_waiter
from tests.support.processes import finish, kfarm, kfarm_json, start_kfarm, wait_until

pytestmark = [pytest.mark.needs("cc"), pytest.mark.usefixtures("farm")]
QUICK = {"samples": 2, "warmup": 0}
TWICE = """import numpy as np
def inputs(): return (np.random.rand(8),)
def reference(x): return 2 * x
def kernel(x): return x + x
"""


@pytest.fixture
def name(request):
    return re.sub(r"\W", "-", request.node.name)[-90:]


def test_a_removal_fails_every_report_until_its_own_remedy_is_followed(farm, tmp_path, name):
    for each in ("kept", "gone"):
        write_sleeper(tmp_path / "my kernels", name=each)
    write_sleeper(tmp_path / "apart", name="unnamed")
    farm.baselines.save(name, tmp_path, on="cpu", **QUICK)
    (tmp_path / "my kernels/gone.toml").unlink()
    command = ("regress", "my kernels", f"--baseline={name}")
    out = kfarm_json(*command, cwd=tmp_path, exits=1)
    ((missing,), run) = out["missing"], farm.get(out["run"])
    assert (missing["title"], sorted(out["removed"])) == ("gone n=4", ["gone n=4", "unnamed n=4"])
    assert (kfarm("show", run.id).returncode, run.comparisons.passed()) == (1, False)
    reports = run.reports("markdown", "junit", "html")
    assert reports["markdown"].startswith("### Failed: 1 missing of 2 jobs")
    assert ('type="missing"' in reports["junit"], "--accept gone" in reports["html"]) == (True, True)
    assert kfarm(*command, "--accept=g*", cwd=tmp_path).returncode == 0
    remedy = shlex.split(re.search("`kfarm (.*)`", missing["remedy"])[1])
    assert kfarm_json(*remedy, "--samples=1", cwd=tmp_path)["dropped"] == ["gone n=4"]
    assert kfarm(*command, cwd=tmp_path).returncode == 0
    assert sorted(kfarm_json("baseline", "show", name)["baseline"]["benchmarks"]) == ["kept", "unnamed"]


def test_a_python_benchmark_that_a_folder_left_out_is_asked_for_by_name(farm, tmp_path, name):
    write_sleeper(tmp_path)
    (tmp_path / "twice.py").write_text(TWICE)
    farm.baselines.save(name, [tmp_path, tmp_path / "twice.py"], on="cpu", **QUICK)
    (missing,) = kfarm_json("regress", ".", f"--baseline={name}", cwd=tmp_path, exits=1)["missing"]
    assert "so name twice.py too" in missing["remedy"]


def test_a_rename_is_seen_through_a_glob_and_a_deletion_through_a_copy(farm, tmp_path, name):
    first, second = (write_sleeper(tmp_path / "here/kernels", name=each) for each in "ab")
    farm.baselines.save(name, first.parent, on="cpu", **QUICK)
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    (tmp_path / "there/kernels/b.toml").unlink()
    assert [each.name for each in farm.regress(tmp_path / "there/kernels", name).missing] == ["b"]
    assert farm.regress(first, name).passed()
    assert [each.name for each in farm.regress([first, second.rename(second.with_stem("c"))], name).missing] == ["b"]


@pytest.mark.needs("git")
@pytest.mark.parametrize("edited", ["sleeper.c", "sleeper.toml"])
def test_an_edit_is_seen_however_soon_it_follows_a_run(farm, tmp_path, monkeypatch, edited):
    monkeypatch.setattr("kernelfarm.client.git._REMEMBERED_S", 1e12)
    bench = write_sleeper(tmp_path)
    commit_all(tmp_path)
    before = farm.submit(bench, on="cpu", **QUICK)
    (tmp_path / edited).write_text((tmp_path / edited).read_text() + "\n")
    assert (before.context.dirty, farm.submit(bench, on="cpu", **QUICK).context.dirty) == (False, True)


@pytest.mark.needs("git")
def test_namesakes_are_kept_apart_and_a_manifest_may_move(farm, tmp_path, name):
    quick, slow = write_sleeper(tmp_path / "a", 1000), write_sleeper(tmp_path / "b", 6000)
    commit_all(tmp_path)
    farm.baselines.save(name, quick, on="cpu", **QUICK)
    assert farm.regress(slow, name, **QUICK).added == ("sleeper n=4",)
    assert farm.baselines.update(name, slow, **QUICK).jobs == 2
    git(tmp_path, "mv", "a", "c")
    write_sleeper(tmp_path / "c", 6000)
    compared = farm.regress(tmp_path, name, **WIDE)
    assert [each.verdict for each in compared] == ["same", "slower"]
    assert "sleeper n=4 US=6000" not in (text := farm.get(compared.run).report("markdown"))
    assert "`sleeper n=4 (c/sleeper.toml)`" in text
    assert farm.baselines.update(name, tmp_path, **QUICK).jobs == 2


def test_an_update_of_some_sizes_keeps_the_others_and_one_of_all_says_what_goes(farm, name):
    farm.baselines.save(name, sleeper(sizes={"n": [1, 2]}), on="cpu", **QUICK)
    farm.baselines.update(name, sleeper(7, sizes={"n": [1, 2]}), sizes={"n": 2}, **QUICK)
    stored = [(each.job.sizes["n"], each.job.defines["US"]) for each in farm.baselines.get(name).jobs]
    assert stored == [(1, 1000), (2, 7)]
    assert farm.baselines.update(name, sleeper(sizes={"n": [2, 3]}), **QUICK).jobs == 2


@pytest.mark.parametrize("keys", [{"gate": False}, {"margin_s": 0.1}])
def test_a_waiver_in_the_manifest_counts_once_it_is_in_the_baseline(farm, name, keys):
    farm.baselines.save(name, sleeper(1000), on="cpu", **QUICK)
    refused = farm.regress(sleeper(5000, **keys), name, **QUICK)
    assert (refused.passed(), refused[0].verdict) == (False, "slower")
    said = farm.get(refused.run).report("junit")
    assert all(each in said for each in ("--accept sleeper", f"baseline update {name}", "margin_s", "gate = false"))
    farm.baselines.update(name, sleeper(1000, **keys), **QUICK)
    assert farm.regress(sleeper(5000, **keys), name, **QUICK).passed()
    assert not farm.regress(sleeper(factor=3, **keys), name, accept="*", **QUICK).passed()


def test_an_unchanged_job_is_checked_and_not_timed_but_compare_measures(farm, name):
    farm.baselines.save(name, [sleeper(), sleeper(name="other")], on="cpu", **QUICK)
    reworded = sleeper(source=SLEEPER_C + "// A comment.\n")
    same, slower = farm.regress([reworded, sleeper(5000, "other")], name, **WIDE)
    assert (same.verdict, same.skipped, same.checked, same.b.timing, same.replicates) == ("same", True, True, None, 0)
    assert (slower.verdict, slower.skipped) == ("slower", False)
    assert farm.compare(f"baseline:{name}", reworded, **WIDE)[0].replicates > 0


def test_a_wide_interval_gets_more_replicates_and_then_fails(farm, open_path):
    # Every other process of B's is ten times slower.
    flips = f"""#include <sys/stat.h>
        static int us;
        #define US (us ? us : (us = mkdir("{open_path}/flip", 0700) ? (rmdir("{open_path}/flip"), 10000) : 1000))
    """
    erratic = sleeper(source=f"#undef US\n{flips}\n{SLEEPER_C}")
    compared = farm.compare(sleeper(), erratic, on="cpu", budget=1e-3, margin=0.2, **QUICK)
    assert (compared.passed(), compared[0].verdict, compared[0].replicates) == (False, "inconclusive", 35)
    assert "can't rule out a slowdown of 25%" in kfarm("show", compared.run).stdout
    assert farm.compare(sleeper(), erratic, on="cpu", budget=1e-3, accept="sleeper", **QUICK).passed()


def build_library(folder, name, source, *flags):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "new.so", f"-L{folder}", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    (folder / "new.so").rename(folder / name)


@pytest.mark.parametrize("changed", ["libouter.so", "libinner.so", "us.h"])
def test_a_file_that_stays_on_the_worker_is_named_when_it_changes(farm, open_path, name, changed):
    def make(file, us):
        if file == "us.h":
            (open_path / file).write_text(f"#define EXTRA {us}\n")
        elif file == "libinner.so":
            build_library(open_path, file, f"int inner(void) {{ return {us}; }}")
        else:
            source = f"int inner(void); int outer(void) {{ return inner() + {us}; }}"
            build_library(open_path, file, source, "-linner", f"-Wl,-rpath,{open_path}")

    for file in ("libinner.so", "libouter.so", "us.h"):
        make(file, 1)
    source = "#include <us.h>\nint outer(void);\n" + SLEEPER_C.replace("(US)", "(US + EXTRA + outer())")
    launch = {"source": "k.c", "entry": "k", "args": ["y", "x", "n"], "flags": [f"-I{open_path}"]}
    vector = {"dtype": "float32", "shape": "n"}
    bench = kf.Benchmark(
        files={"k.c": source},
        sizes={"n": 4},
        defines={"US": 1, "FACTOR": 2},
        args={"x": vector, "y": {**vector, "expect": "2 * x"}},
        launch=launch | {"libs": [str(open_path / "libouter.so"), "m"]},
    )
    farm.baselines.save(name, bench, on="cpu", **QUICK)
    assert farm.regress(bench, name).passed()
    make(changed, 9000)
    (result,) = farm.regress(bench, name).results
    assert (result.status, result.cause.code) == ("invalid", "host_file_changed")
    assert result.message.startswith(f"{open_path / changed.replace('us.h', '')} changed")
    assert farm.regress(bench, name, accept="benchmark").passed()
    farm.baselines.update(name, **QUICK)
    assert farm.regress(bench, name).passed()


def test_a_library_that_has_been_replaced_does_not_make_b_a_fix(farm, open_path, name):
    def using(file, us):
        build_library(open_path, file, f"int delay(void) {{ return {us}; }}")
        launch = {"source": "k.c", "entry": "k", "args": ["y", "x", "n"], "libs": [str(open_path / file)]}
        vector = {"dtype": "float32", "shape": "n"}
        return kf.Benchmark(
            files={"k.c": "int delay(void);\n" + SLEEPER_C.replace("(US)", "(delay())")},
            sizes={"n": 4},
            defines={"FACTOR": 2},
            args={"x": vector, "y": {**vector, "expect": "2 * x"}},
            launch=launch,
        )

    farm.baselines.save(name, using("libold.so", 1), on="cpu", **QUICK)
    (open_path / "libold.so").unlink()
    (result,) = farm.regress(using("libnew.so", 9000), name, **QUICK).results
    assert (result.status, result.cause.code, "libold.so" in result.message) == ("invalid", "host_file_changed", True)
    assert farm.regress(using("libnew.so", 9000), name, accept="*", **QUICK).passed()


def test_an_unfinished_run_has_not_passed_and_sigterm_cancels_it(cluster, tmp_path):
    cluster.tracker()
    farm, bench = cluster.connect(), write_waiter(tmp_path)
    waiting = start_kfarm("compare", bench, bench, "--wait-for-device=600", env=cluster.environment())
    (summary,) = wait_until(farm.runs)
    assert kfarm("show", summary.run, env=cluster.environment()).returncode == 4
    assert not farm.get(summary.run).comparisons.passed()
    assert farm.get(summary.run).report("markdown").startswith("### Unfinished")
    waiting.send_signal(signal.SIGTERM)
    assert (finish(waiting).returncode, farm.get(summary.run).results[0].status) == (130, "cancelled")


@pytest.mark.needs("two cores")
def test_pools_stay_apart_and_runs_from_two_give_no_verdict(cluster, tmp_path):
    cluster.tracker()
    cluster.builder()
    for pool, core in zip("ab", sorted(os.sched_getaffinity(0)), strict=False):
        cluster.cpu_server(pool, f"--cpus={core}", f"--label=pool={pool}")
    farm, bench, both = cluster.connect(), write_sleeper(tmp_path), ["pool=a", "pool=b"]
    runs = [farm.run(bench, on=each, **QUICK).run for each in both]
    with pytest.raises(kf.UsageError, match=r"different devices.*pool=a.*pool=b.*times as long"):
        farm.compare(*runs)
    farm.baselines.save("main", bench, on=both, **QUICK)
    with pytest.raises(kf.UsageError, match=r"no longer be gated on .*\(pool=b\)"):
        farm.baselines.update("main", bench, on="pool=a", **QUICK)
    compared = farm.regress(bench, "main")
    assert [(each.pool, each.stored.pool, each.stored.server) for each in compared] == [
        (pool, pool, pool[-1]) for pool in both
    ]
    shown = kfarm("show", compared.run, env=cluster.environment()).stdout
    assert re.findall(r"^cpu on .*\((pool=.)\)$", shown, re.M) == both
    assert [(each.pool, len(each.timings)) for each in farm.history("sleeper")] == [("pool=a", 3), ("pool=b", 2)]
