import pytest

from tests.support import tools


@pytest.fixture(scope="module", autouse=True)
def _head_start(request):
    """Set up the fixtures in a module's HEAD_START first, so that their timeouts pass while its other tests run."""
    for item in request.session.items:
        needs = [tool for marker in item.iter_markers("needs") for tool in marker.args]
        if item.path == request.path and not any(map(tools.missing, needs)):
            for name in getattr(request.module, "HEAD_START", ()):
                if name in item.fixturenames:
                    request.getfixturevalue(name)
