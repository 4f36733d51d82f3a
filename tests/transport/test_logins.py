import pytest

from kernelfarm import UsageError
from kernelfarm.transport.logins import stored_logins


@pytest.mark.parametrize(
    ("text", "says"), [('{"schema": 2, "logins": []}', "a later release's. Upgrade"), ("[", "Delete it, and log in")]
)
def test_logins_that_this_release_cannot_read_are_refused(tmp_path, monkeypatch, text, says):
    monkeypatch.setenv("KFARM_HOME", str(tmp_path))
    (tmp_path / "logins.json").write_text(text)
    with pytest.raises(UsageError, match=says):
        stored_logins()
