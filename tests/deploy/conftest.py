import pytest

from tests.support.deployment import Rehearsal


@pytest.fixture
def rehearsal(tmp_path):
    with Rehearsal(tmp_path) as started:
        yield started
