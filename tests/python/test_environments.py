"""Which interpreter a job runs in."""

import shutil
import venv

import pytest

from tests.support.environments import farm_with, make_environment, site_packages, write
from tests.support.kernels import QUICK
from tests.support.processes import wait_until

FUNCTIONS = "\ninputs, reference, kernel = lambda: [-1.5], abs, abs\n"


def install(python, name, version):
    folder = site_packages(python.parents[1])
    for old in folder.glob(f"{name}-*.dist-info"):
        old.rmdir()
    (folder / f"{name}.py").write_text(f"version = {version!r}")
    (folder / f"{name}-{version}.dist-info").mkdir()


def header(*dependencies, python=""):
    return f"# /// script\n# requires-python = {python!r}\n# dependencies = {list(dependencies)}\n# ///\n"


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    made = {name: make_environment(tmp_path_factory.mktemp(name)) for name in ("old", "new")}
    install(made["old"], "tiles", "1.0")
    install(made["new"], "tiles", "2.1")
    install(made["new"], "extras", "0.1")
    return made


@pytest.fixture(scope="module")
def offering(pythons):
    with farm_with(KFARM_PYTHON=f"old={pythons['old']}, new={pythons['new'].parents[1]}") as farm:
        yield farm


@pytest.mark.parametrize(
    ("text", "options", "version"),
    [
        ("import tiles", {}, "1.0"),
        ("import tiles", {"python": "new"}, "2.1"),
        ("import tiles, extras", {}, "2.1"),
        (header("Tiles>=2", "absent; python_version < '3'") + "import tiles", {}, "2.1"),
    ],
)
def test_a_job_goes_to_the_first_environment_that_fits(offering, tmp_path, text, options, version):
    path = write(tmp_path, f"{text}\nassert tiles.version == {version!r}{FUNCTIONS}")
    (result,) = offering.run(path, **options, **QUICK)
    assert result.ok, result.message
    assert f"tiles {version}" in result.build.compiler


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("import nonesuch", {}, "has 'old', which lacks nonesuch; 'new', which lacks nonesuch; 'default'"),
        (header("tiles>3"), {}, "'new', which lacks tiles>3 (it has 2.1)"),
        (header(python=">=4"), {}, "lacks Python >=4 (it has 3."),
        ("import extras", {"python": "old"}, "has 'old', which lacks extras. Install"),
        ("", {"python": "newest"}, "no environment named 'newest', only old, new, default"),
    ],
)
def test_with_none_that_fits_it_says_what_is_missing(offering, tmp_path, text, options, words):
    path = write(tmp_path, text + FUNCTIONS)
    for (result,) in (offering.run(path, **options), offering.build(path, "llvm", **options)):
        assert result.status == "no_device"
        assert words in result.message


def test_an_upgrade_under_a_running_worker_shows_in_the_history(tmp_path):
    install(python := make_environment(tmp_path / "env"), "tiles", "1.0")
    path = write(tmp_path, "import tiles" + FUNCTIONS, "upgraded.py")
    with farm_with(KFARM_PYTHON=f"only={python}") as farm:
        assert farm.run(path, **QUICK)[0].ok
        waiting = farm.submit(write(tmp_path, header("tiles>1") + FUNCTIONS), wait_for_device=60, **QUICK)
        install(python, "tiles", "1.5")
        waiting.wait()
        assert waiting.results[0].ok
        assert farm.run(path, **QUICK)[0].ok
        (series,) = farm.history("upgraded")
    assert [each.sighting.compiler.partition("tiles ")[2] for each in series.timings] == ["1.0", "1.5"]


def test_jobs_of_one_model_go_only_to_the_servers_that_can_run_them(cluster, pythons, tmp_path):
    cluster.tracker()
    cluster.cpu_server("a")
    cluster.cpu_server("b", f"--python=new={pythons['new']}")
    path = write(tmp_path, "import extras\nSIZES = {'n': [1, 2, 3]}\ndef f(n): ..." + FUNCTIONS)
    with cluster.connect() as farm:
        wait_until(lambda: len(farm.devices()) == 2)
        assert [(each.ok, each.device.server) for each in farm.run(path, **QUICK)] == [(True, "b")] * 3


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("python3", "--python takes NAME=PATH"),
        ("x=/no/such/python", "there is no interpreter at /no/such/python"),
        (f"x={shutil.which('true')}", "didn't answer as a Python interpreter does"),
        ("x={empty}", "has no NumPy"),
    ],
)
def test_a_worker_refuses_an_interpreter_that_is_of_no_use(cluster, tmp_path, given, words):
    venv.create(tmp_path / "empty", symlinks=True)
    cluster.tracker()
    process = cluster.worker("builder", f"--python={given.format(empty=tmp_path / 'empty')}", wait=False)
    assert process.wait(60) == 2
    cluster.wait_for_log(process, words)
