import os
import subprocess
import sys
from pathlib import Path

import pytest

# It completes the last of its arguments, as bash does at a Tab.
TAB = """
eval "$(kfarm --show-completion)"
COMP_WORDS=(kfarm "$@") COMP_CWORD=$#
"$(complete -p kfarm | grep -o '_kfarm\\w*')" kfarm
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", {"rerun", "regress", "report", "restore"}),
        ("run --sa", {"--samples", "--sanitize", "--save"}),
        ("baseline d", {"delete"}),
        ("regress --on c", {"cpu", "cuda"}),
        ("tracker --inse", {"--insecure"}),
    ],
)
def test_bash_completes(typed, offered):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", TAB, "bash", *typed.split()], env=environment, capture_output=True, text=True)
    assert set(done.stdout.split()) == offered, done.stderr
