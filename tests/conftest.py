import os
import signal
import tempfile
from pathlib import Path

import pytest

import kernelfarm as kf
from tests.long_suites import LONG
from tests.support import tools
from tests.support.cluster import Cluster
from tests.support.stores import PostgresServer, S3Server

VALIDATION_SETTINGS = """
khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK
khronos_validation.report_flags = error,warn
khronos_validation.enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        is_apart = any(map(item.get_closest_marker, ("containers", "gpu", "install")))
        if item.nodeid.removeprefix("tests/").startswith(LONG) and not is_apart:
            item.add_marker("long")
    is_narrowed = (
        config.getoption("file_or_dir") or config.getoption("keyword") or "long" in config.getoption("markexpr")
    )
    if not is_narrowed:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for tool in marker.args:
            if remedy := tools.missing(tool):
                (pytest.fail if os.environ.get("KFARM_TEST_NO_SKIPS") else pytest.skip)(remedy)


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Keeps the tests away from the user's farm, tracker, locks and driver cache."""
    # A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("KFARM_") and "_TEST_" not in name]:
            patch.delenv(name)
        for name in ("KFARM_HOME", "KFARM_LOCK_DIR", "XDG_CACHE_HOME", "KFARM_ALLOW_WRITE"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        # Or PoCL compiles each kernel again for each size of block.
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        if not tools.missing("validation layer"):
            # Whatever the layer has to say then kills the runner, and so fails its test.
            settings = tmp_path_factory.mktemp("vulkan") / "vk_layer_settings.txt"
            settings.write_text(VALIDATION_SETTINGS)
            patch.setenv("VK_INSTANCE_LAYERS", tools.VALIDATION_LAYER)
            patch.setenv("VK_LAYER_SETTINGS_PATH", str(settings))
        yield


@pytest.fixture(scope="session")
def farm(_own_environment):
    """One private farm for the session. Commands that tests start share it."""
    with kf.connect() as connected:
        connected.devices()
        yield connected


@pytest.fixture
def open_path():
    """A folder that sandboxed code may use."""
    return Path(tempfile.mkdtemp(dir=os.environ["KFARM_ALLOW_WRITE"]))


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as started:
        yield started


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with S3Server() as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def _early_s3(request):
    """It takes 20 s to warm up, and can do that while other tests run."""
    needs = {tool for item in request.session.items for marker in item.iter_markers("needs") for tool in marker.args}
    if "s3" in needs and not tools.missing("s3"):
        request.getfixturevalue("s3_server")


@pytest.fixture(scope="module")
def s3(s3_server):
    """This process, and those that it starts, have its address and its keys."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in s3_server.environment.items():
            patch.setenv(name, value)
        yield s3_server


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.needs(tool)) for name, tool in tools.BACKENDS.items()])
def backend(request):
    """A new back end gets the shared tests by adding itself to tools.BACKENDS and kernels.elementwise."""
    return request.param


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.needs(tools.BACKENDS[name])) for name in ("cpu", "opencl")]
)
def c_backend(request):
    """For the tests that need C's types and pointers. GLSL has neither, and lavapipe drops stray writes."""
    return request.param
