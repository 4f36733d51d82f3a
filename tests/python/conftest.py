import pytest

from tests.support.environments import farm_with, make_environment


@pytest.fixture(scope="session")
def torch_python(tmp_path_factory):
    """It has torch and Triton, and neither kernelfarm nor ml_dtypes."""
    return make_environment(tmp_path_factory.mktemp("torch"), "torch", "triton", "ninja")


@pytest.fixture(scope="module")
def torch_farm(_own_environment, torch_python):
    with farm_with(KFARM_PYTHON=f"bare={torch_python}") as farm:
        yield farm
