"""Records of what has been released, which can only grow."""

import os
from pathlib import Path

RECORDS = Path(__file__).parent.parent / "promises"


def assert_kept(name, facts):
    """Hold one-line facts to the record in tests/promises/NAME.txt. KFARM_TEST_RECORD=1 adds the new ones to it."""
    record, facts = RECORDS / f"{name}.txt", set(facts)
    malformed = [fact for fact in facts if fact.splitlines() != [fact]]
    assert not malformed, f"a fact must be one line: {malformed}"
    released = set(record.read_text("utf-8").splitlines()) if record.exists() else set()
    gone, new = released - facts, facts - released
    assert not gone, f"Users rely on these lines of {record.name}, so they must stay true:\n{_listed(gone)}"
    if new and os.environ.get("KFARM_TEST_RECORD") == "1":
        record.write_text(_listed(facts), "utf-8")
    else:
        assert not new, f"To promise these for good in {record.name}, run with KFARM_TEST_RECORD=1:\n{_listed(new)}"


def _listed(facts):
    return "".join(f"{fact}\n" for fact in sorted(facts))
