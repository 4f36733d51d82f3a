import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelfarm as kf
from tests.support.kernels import QUICK, assert_passes, run_one, single, write_waiter


def test_a_benchmark_from_strings_and_arrays(farm):
    x = np.arange(4, dtype=np.int32)
    source = "define void @k(ptr %y, ptr %x) {\n %v = load <4 x i32>, ptr %x\n store <4 x i32> %v, ptr %y\n ret void\n}"
    result = run_one(farm, single("copy.ll", source, {"y": {"expect": x}, "x": x}))
    assert_passes(result)
    assert result.status is kf.Status.OK
    assert result.to_json()["timing"]["median_s"] == result.timing.median_s


def test_results_are_yielded_as_they_arrive_and_the_rest_can_be_cancelled(farm, tmp_path):
    benches = [write_waiter(tmp_path, name="quick"), write_waiter(tmp_path, tmp_path / "never", name="stuck")]
    run = farm.submit([*benches, benches[0]], **QUICK)
    first = next(iter(run))
    assert (first.name, first.status, run.done, run.total) == ("quick", "ok", False, 3)
    while not any("the first launch" in job.reason for job in run.pending):
        run.update()
    assert [job.stage for job in run.pending] == ["running", "queued"]
    assert run.cancel() == 2
    assert [result.status for result in run] == ["ok", "cancelled", "cancelled"]
    assert farm.get(run.id).results == run.results
    assert_passes(run_one(farm, benches[0]))


def test_a_run_goes_on_when_its_object_is_dropped(farm, tmp_path):
    run_id = farm.submit(write_waiter(tmp_path, tmp_path / "gate"), **QUICK).id
    farm.status()
    (tmp_path / "gate").touch()
    assert_passes(*farm.get(run_id).wait())


def test_a_rerun_uses_the_stored_sources_and_measures_again(farm, tmp_path):
    run = farm.submit(write_waiter(tmp_path), on=["cpu", "local"], samples=2)
    before = run.wait()
    (tmp_path / "waiter.ll").unlink()
    again = farm.rerun(run.id)
    assert [len(result.timing.samples_s) for result in again] == [2, 2]
    assert again[0].lease.start > before[1].lease.end
    (narrowed,) = farm.rerun("last", on="cpu", samples=5)
    assert len(narrowed.timing.samples_s) == 5


def test_the_timeout_option_wins_over_the_manifests(farm, tmp_path):
    manifest = write_waiter(tmp_path, tmp_path / "never")
    manifest.write_text("timeout = 0.3\n" + manifest.read_text())
    assert "0.3 s" in run_one(farm, manifest).message
    assert "0.2 s" in run_one(farm, manifest, timeout=0.2).message


def test_threads_share_a_farm(farm, tmp_path):
    bench = kf.load(write_waiter(tmp_path))
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda us: run_one(farm, bench, sizes={"us": us}), range(12)))
    assert [(result.status, result.sizes["us"]) for result in results] == [("ok", us) for us in range(12)]


def test_a_closed_farm_says_so(farm):
    with kf.connect() as other:
        pass
    with pytest.raises(kf.FarmError, match="closed"):
        other.devices()


def test_a_client_of_a_tracker_loads_nothing_heavy_or_linux_only(tmp_path):
    code = f"""if True:
        import sys, kernelfarm as kf, kernelfarm.cli.main as cli
        from kernelfarm.manifest.plan import make_plan
        cli.make_app()
        assert "grpc" not in sys.modules
        make_plan([kf.load({str(write_waiter(tmp_path))!r})], {{}}, {{}}), kf.Farm
        heavy = ("numpy", "llvmlite", "sqlalchemy", "kernelfarm.worker", "kernelfarm.client.private")
        print([name for name in heavy if name in sys.modules])"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_every_public_name_loads():
    assert all(getattr(kf, name) for name in kf.__all__)


@pytest.mark.parametrize("option", [{"samples": "3"}, {"timeout": "1"}, {"sizes": [1]}, {"save": True}], ids=str)
def test_an_option_of_the_wrong_type_is_a_usage_error(farm, tmp_path, option):
    with pytest.raises(kf.UsageError, match=next(iter(option))):
        farm.run(write_waiter(tmp_path), **option)


def test_options_take_numpy_numbers_and_devices(farm, tmp_path):
    (cpu,) = [device for device in farm.devices() if device.backend == "cpu"]
    assert_passes(run_one(farm, write_waiter(tmp_path), on=cpu, samples=np.int64(2), timeout=np.float32(30)))
