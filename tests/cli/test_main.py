import subprocess
import sys
from importlib.metadata import entry_points

import typer

from kernelfarm.cli.main import COMMANDS, make_app
from tests.support.processes import kfarm


def test_the_table_has_every_command_and_how_its_help_begins():
    commands = typer.main.get_command(make_app()).commands
    assert [name for name, (_, summary) in COMMANDS.items() if not commands[name].help.startswith(summary)] == []
    services = {name for name, (module, _) in COMMANDS.items() if module is None}
    assert services == entry_points(group="kernelfarm.commands").names


def test_help_lists_every_command_and_loads_none():
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "kernelfarm", "--help"], capture_output=True, text=True
    )
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)
    assert [name for name in ("grpc", "rich", "kernelfarm.cli.options") if f" {name}\n" in done.stderr] == []


def test_a_misspelt_command_gets_a_suggestion():
    done = kfarm("comapre")
    assert (done.returncode, "'compare'" in done.stderr) == (2, True)
