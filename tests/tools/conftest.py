import pytest

from tests.support import gpu_farm


def _serving(backend, tmp_path_factory, **settings):
    return gpu_farm.gpu_farm(backend, tmp_path_factory.mktemp(backend), has_tools=True, **settings)


def _reset(cluster):
    for name in ("report", "ncu.log", "memcheck", "racecheck", "broken", "commands"):
        (cluster.card / name).unlink(missing_ok=True)
    (cluster.card / "counters").write_text("")
    cluster.commands = lambda: [line.split() for line in (cluster.card / "commands").read_text().splitlines()]
    return gpu_farm.reset(cluster)


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "my project").mkdir()
    return folder


@pytest.fixture(scope="module")
def _nvidia(tmp_path_factory):
    with _serving("cuda", tmp_path_factory) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def _amd(tmp_path_factory):
    with _serving("rocm", tmp_path_factory) as cluster:
        yield cluster


@pytest.fixture
def nvidia(_nvidia):
    """A farm with the CUDA test driver, and stand-ins for NVIDIA's tools."""
    return _reset(_nvidia)


@pytest.fixture
def amd(_amd):
    return _reset(_amd)
