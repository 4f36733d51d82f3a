import pytest

from tests.support import tools


@pytest.fixture(scope="module", autouse=True)
def _head_start(request):
    """Set up the fixtures in a module's HEAD_START first, so that their timeouts pass while its other tests run."""
    selected = [item for item in request.session.items if item.path == request.path]
    for name in getattr(request.module, "HEAD_START", ()):
        if any(name in item.fixturenames and _can_run(item) for item in selected):
            request.getfixturevalue(name)


def _can_run(item):
    return not any(tools.missing(tool) for marker in item.iter_markers("needs") for tool in marker.args)
